"""`archspec list`."""

import yaml

from archspec.language.spec.sources import bundled_patches, bundled_specs


def command() -> None:
    """Show the bundled specs, and then the bundled patches."""
    files = {**bundled_specs(), **{f"--with {name}": path for name, path in bundled_patches().items()}}
    width = max(map(len, files))
    for name, path in files.items():
        description = yaml.load(path.read_bytes(), yaml.CBaseLoader).get("description", "")
        print(f"{name:<{width}}  {description.strip()}")
