"""`archspec list`."""

import yaml

from archspec.language.spec.sources import bundled_specs


def command() -> None:
    """Show the bundled specs."""
    specs = bundled_specs()
    width = max(map(len, specs))
    for name, path in specs.items():
        description = yaml.load(path.read_bytes(), yaml.CBaseLoader).get("description", "")
        print(f"{name:<{width}}  {description.strip()}")
