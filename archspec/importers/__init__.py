"""From other tools' models to specs."""
