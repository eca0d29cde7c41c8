"""The one layout in which specs are stored in weights files and runs, and by which they are known again."""

from functools import lru_cache

import yaml

from archspec.diagnostics import Source


def dump(data: object, flow: bool | None = None, width: int = 120) -> str:
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=flow, width=width, allow_unicode=True)


@lru_cache(maxsize=4)
def is_stored(source: Source) -> bool:
    """Such a spec has been checked by the rules of its day, and nobody can change it inside a weights file."""
    text = source.text.replace("\r\n", "\n")
    try:
        return text.startswith("format: 1\nname: ") and dump(yaml.load(text, yaml.CSafeLoader)) == text
    except (yaml.YAMLError, ValueError):
        return False
