"""Tables, JSON, plots and diagrams."""
