"""`archspec compare`."""

import json
import sys
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from archspec.cli.options import InputOption, SetOption, complete_spec, load_network
from archspec.cli.sharing import share
from archspec.cli.sweep import SweepOption, parse_sweep, sweep_label
from archspec.diagnostics import SpecError, printable
from archspec.language.spec.sources import bundled_specs
from archspec.views.figures import check_picture_path
from archspec.views.tabular import Rows, csv_table, markdown_table, text_table


def command(
    specs: Annotated[
        list[str],
        typer.Argument(
            metavar="SPEC...", help="Spec files and bundled specs' names, or run folders.", autocompletion=complete_spec
        ),
    ],
    sweep: SweepOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write a plot: .png, .svg or .pdf.")
    ] = None,
    settings: SetOption = None,
    inputs: InputOption = None,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="The batch size for the memory figures.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the table as Markdown.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Put the costs of several specs in one table, or the accuracy of several runs, with its spread over seeds.

    --set and --sweep apply to each spec that has the param, so a baseline without it appears once.
    """
    if as_json + markdown + csv > 1:
        raise typer.BadParameter("give only one of --json, --markdown and --csv")
    if output is not None:
        check_picture_path(output)
    form = "json" if as_json else "csv" if csv else "markdown" if markdown else "text"
    if folders := [spec for spec in specs if _holds_runs(spec)]:
        if others := [spec for spec in specs if spec not in folders]:
            raise typer.BadParameter(f"{folders[0]} holds runs, but {others[0]} does not; compare runs or specs")
        if sweep or settings or inputs or batch != 1:
            raise typer.BadParameter("--sweep, --set, --input and --batch are for specs; a run is as it was trained")
        _compare_runs([Path(folder) for folder in folders], form, output)
    else:
        _compare_specs(specs, parse_sweep(sweep, settings), settings or [], inputs, batch, form, output)
    if output is not None:
        typer.echo(f"wrote {output}", err=form != "text")


def _holds_runs(spec: str) -> bool:
    from archspec.training.runs import find_runs

    # `train lenet5 --out lenet5` is a natural thing to type, but a bundled name means the spec in every command.
    return spec not in bundled_specs() and bool(find_runs(Path(spec)))


def _compare_runs(folders: list[Path], form: str, output: Path | None) -> None:
    from archspec.training.comparison import compare_runs

    comparison = compare_runs(folders)
    for note in comparison.notes:
        print(f"note: {printable(note)}", file=sys.stderr)
    sys.stdout.write(comparison.table() if form == "text" else _formatted(comparison.rows(), form))
    if output is not None:
        comparison.plot(output)


def _compare_specs(
    specs: list[str],
    combinations: list[list[str]],
    settings: list[str],
    inputs: list[str] | None,
    batch: int,
    form: str,
    output: Path | None,
) -> None:
    from archspec.views import comparison

    variants = []
    for spec, own in share(list(dict.fromkeys(specs)), [[*settings, *swept] for swept in combinations]):
        swept = sweep_label([setting for setting in own if setting not in settings])
        try:
            network = load_network(spec, own, inputs)
        except SpecError:
            if swept:
                print(printable(f"note: {spec} fails with {swept}"), file=sys.stderr)
            raise
        variants.append((spec, swept, comparison.summarize(network.name, network.analyze(batch))))
    uses = Counter(name for _, name in {(spec, summary.name) for spec, _, summary in variants})
    summaries = [
        replace(summary, name=f"{spec if uses[summary.name] > 1 else summary.name} {swept}".strip())
        for spec, swept, summary in variants
    ]
    if form in ("json", "csv"):
        sys.stdout.write(_formatted([asdict(summary) for summary in summaries], form))
    else:
        print(_formatted(comparison.comparison_rows(summaries), form), *comparison.comparison_notes(batch), sep="\n")
    if output is not None:
        comparison.plot_comparison(summaries, output)


def _formatted(rows: Rows, form: str) -> str:
    if form == "json":
        return json.dumps(rows, indent=2) + "\n"
    return {"text": text_table, "markdown": markdown_table, "csv": csv_table}[form](rows)
