"""The arguments and options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from archspec.api.loading import load
from archspec.api.network import Network
from archspec.language.spec.loader import InputOverride
from archspec.language.spec.sources import SUFFIXES, bundled_patches, bundled_specs

if TYPE_CHECKING:
    from archspec.views.tabular import Format


def complete_spec(incomplete: str) -> list[str]:
    """Bundled names and the spec files here. With no match, the shell completes paths by itself."""
    files = [path.name for path in Path().iterdir() if path.suffix in SUFFIXES]
    return [name for name in (*files, *bundled_specs()) if name.startswith(incomplete)]


def complete_patch(incomplete: str) -> list[str]:
    return [name for name in bundled_patches() if name.startswith(incomplete)]


SpecArgument = Annotated[
    str, typer.Argument(metavar="SPEC", help="A spec file, or a bundled spec's name.", autocompletion=complete_spec)
]
SpecsArgument = Annotated[
    list[str],
    typer.Argument(metavar="SPEC...", help="Spec files, or bundled specs' names.", autocompletion=complete_spec),
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a param. Repeat it for several.")
]
InputOption = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="SHAPE", help="Override the input, as 3,32,32; one of several as NAME=3,32,32."),
]
WithOption = Annotated[
    list[str] | None,
    typer.Option("--with", metavar="FILE", help="Apply a patch. Repeat it for several.", autocompletion=complete_patch),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Replace a file that archspec did not write, or could not write again.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MarkdownOption = Annotated[bool, typer.Option("--markdown", help="Print the table as Markdown.")]
LatexOption = Annotated[bool, typer.Option("--latex", help="Print the table as LaTeX, for the booktabs package.")]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
BatchOption = Annotated[int, typer.Option("--batch", min=1, metavar="N", help="The batch size for the memory figures.")]
DeviceOption = Annotated[
    str | None, typer.Option("--device", metavar="DEVICE", help="cpu, cuda, cuda:N or mps. The default is the best.")
]


def load_network(
    spec: str | Path,
    settings: list[str] | None = None,
    inputs: list[str] | None = None,
    patches: list[str] | None = None,
) -> Network:
    return load(spec, *overrides(settings, inputs, patches))


def overrides(
    settings: list[str] | None, inputs: list[str] | None, patches: list[str] | None
) -> tuple[dict[str, str], InputOverride | None, list[str]]:
    """--set, --input and --with as the API's `params`, `input` and `patches`."""
    return parse_assignments(settings or [], "--set", "classes=10"), parse_inputs(inputs or []), patches or []


def parse_format(**flags: bool) -> "Format":
    chosen = [name for name, given in flags.items() if given]
    if len(chosen) > 1:
        raise typer.BadParameter(f"give only one of {' and '.join(f'--{name}' for name in chosen)}")
    return cast("Format", chosen[0] if chosen else "text")


def parse_assignments(texts: list[str], option: str, example: str) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise typer.BadParameter(f"{text!r} is not NAME=VALUE, such as {example}", param_hint=option)
        if name in assignments:
            raise typer.BadParameter(f"{name} is given twice", param_hint=option)
        assignments[name] = value
    return assignments


def parse_inputs(texts: list[str]) -> InputOverride | None:
    # Tables and diagrams print shapes as 3x32x32, so people type that too.
    texts = [re.sub(r"(?<=\d)x(?=[\dx]+$)", ",", text) for text in texts]
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    return parse_assignments(texts, "--input", "left=3,32,32") or None
