"""The networks that the diagrams are tried on: the bundled ones, and other kinds in specs/."""

import json
from functools import cache
from pathlib import Path

import archspec
from archspec.language.spec.sources import bundled_specs

BUNDLED = sorted(bundled_specs())
OTHERS = {path.stem: path for path in sorted((Path(__file__).parent / "specs").glob("*.yaml"))}
EVERY_LEVEL = 1000
HOSTILE = '<!--</script><b id=x>"\\N &lt; $title\n]]> é\\'


@cache
def graph_of(name):
    if name == "flat":
        return flat([8 + index for index in range(150)])
    return archspec.load(OTHERS.get(name, name)).graph


def flat(widths):
    """One list of twice as many layers as there are widths."""
    layers = "".join(f"  - conv: {{out: {width}, kernel: 3, padding: 1}}\n  - relu\n" for width in widths)
    return archspec.loads(f"input: [3, 16, 16]\nlayers:\n{layers}").graph


def hostile():
    """A network with HOSTILE as its name, as its description, and in the line of its layer."""
    text = json.dumps(HOSTILE)
    return archspec.loads(f"name: {text}\ndescription: {text}\ninput: [4]\nlayers: [linear: 2]  # {text}").graph
