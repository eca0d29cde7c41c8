"""`archspec new`."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.options import InputOption, SetOption, complete_spec, load_network
from archspec.diagnostics import ArchspecError, SpecError
from archspec.files import write_text
from archspec.language.expand import load_text
from archspec.language.spec.loader import spec_files
from archspec.language.spec.sources import SUFFIXES, bundled_specs


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new spec's name or path; .yaml is added.")],
    parent: Annotated[
        str | None,
        typer.Option("--from", metavar="SPEC", help="The spec to extend.", autocompletion=complete_spec),
    ] = None,
    settings: SetOption = None,
    inputs: InputOption = None,
) -> None:
    """Start a spec: a commented variant that lists the params and the paths that edits can use.

    Without --from, it writes a small network of its own. It never replaces a file.
    """
    from archspec.views.starter import BLANK

    if not Path(name).name.strip(". ") or name.endswith(("/", os.sep, ".json")):
        raise typer.BadParameter("give a name for a YAML file, such as my_net", param_hint="NAME")
    if parent is None and (settings or inputs):
        raise typer.BadParameter("--set and --input change the spec that --from names")
    path = Path(name if name.lower().endswith(SUFFIXES) else f"{name}.yaml")
    if os.path.lexists(path):
        raise ArchspecError(f"{path} already exists; choose another name")
    write_text(path, BLANK if parent is None else _variant(path, parent, settings or [], inputs or []))
    following = "analyze" if parent is None else "diff"
    print(f"wrote {path}\nedit it, then: archspec {following} {shlex.quote(str(path))}")


def _variant(path: Path, parent: str, settings: list[str], inputs: list[str]) -> str:
    from archspec.views.starter import variant_text

    expansion = load_network(parent, settings, inputs).expansion
    file = spec_files(parent)[0].resolve()
    if file.suffix.lower() not in SUFFIXES:
        raise ArchspecError(f"{parent} cannot be extended: its name must end in .yaml, .yml or .json")
    extends = parent if parent in bundled_specs() else Path(os.path.relpath(file, path.resolve().parent)).as_posix()
    values = {name.strip(): value for name, _, value in (setting.partition("=") for setting in settings)}
    shapes = {node.path: node.shape for node in expansion.graph.inputs} if inputs else None

    def works(lines: str) -> bool:
        try:
            load_text(f"extends: {json.dumps(str(file), ensure_ascii=False)}\n{lines}", values, shapes)
        except SpecError:
            return False
        return True

    return variant_text(expansion, extends, values, bool(inputs), works)
