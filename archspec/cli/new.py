"""`archspec new`."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.options import ForceOption, InputOption, SetOption, WithOption, complete_spec, load_network
from archspec.diagnostics import ArchspecError, SpecError, argument
from archspec.files import write_text
from archspec.language.expand import load_text
from archspec.language.spec.loader import spec_files
from archspec.language.spec.sources import SUFFIXES, bundled_patches, bundled_specs


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new spec's name or path; .yaml is added.")],
    parent: Annotated[
        str | None,
        typer.Option("--from", metavar="SPEC", help="The spec to extend.", autocompletion=complete_spec),
    ] = None,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
    force: ForceOption = False,
) -> None:
    """Start a spec: a commented variant that lists the params and the paths that edits can use.

    Without --from, it writes a small network of its own.
    """
    from archspec.views.starter import BLANK

    if not Path(name).name.strip(". ") or name.endswith(("/", os.sep, ".json")):
        raise typer.BadParameter("give a name for a YAML file, such as my_net", param_hint="NAME")
    if parent is None and (settings or inputs or patches):
        raise typer.BadParameter("--set, --input and --with change the spec that --from names")
    path = Path(name if name.lower().endswith(SUFFIXES) else f"{name}.yaml")
    if os.path.lexists(path) and not force:
        raise ArchspecError(f"{path} already exists; choose another name, or replace it with {argument('force', True)}")
    text = BLANK if parent is None else _variant(path, parent, settings or [], inputs or [], patches or [])
    write_text(path, text, force, receipt=False)
    following = "analyze" if parent is None else "diff"
    print(f"wrote {path}\nedit it, then: archspec {following} {shlex.quote(str(path))}")


def _variant(path: Path, parent: str, settings: list[str], inputs: list[str], patches: list[str]) -> str:
    from archspec.views.starter import variant_text

    expansion = load_network(parent, settings, inputs, patches).expansion
    files = {name: spec_files(name)[0].resolve() for name in (parent, *patches)}
    for name, file in files.items():
        if file == path.resolve():
            raise ArchspecError(f"{path} cannot extend itself; choose another name")
        if file.suffix.lower() not in SUFFIXES:
            raise ArchspecError(f"{name} cannot be extended: its name must end in .yaml, .yml or .json")
    bundled = bundled_specs() | bundled_patches()
    extends = [name if name in bundled else _path_from(path.resolve().parent, file) for name, file in files.items()]
    values = {name.strip(): value for name, _, value in (setting.partition("=") for setting in settings)}
    shapes = {node.path: node.shape for node in expansion.graph.inputs} if inputs else None

    def works(lines: str) -> bool:
        try:
            load_text(
                f"extends: {json.dumps(list(map(str, files.values())), ensure_ascii=False)}\n{lines}", values, shapes
            )
        except SpecError:
            return False
        return True

    return variant_text(expansion, extends, values, bool(inputs), works)


def _path_from(folder: Path, file: Path) -> str:
    """On Windows, no relative path leads to another drive."""
    return Path(os.path.relpath(file, folder) if file.anchor == folder.anchor else file).as_posix()
