"""The `archspec` command: finds the subcommand, and turns every foreseeable failure into one line."""

import functools
import gc
import importlib
import inspect
import io
import os
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import archspec
from archspec.cli.help import Command, Group
from archspec.cli.messages import print_error
from archspec.diagnostics import ArchspecError, in_command
from archspec.files import unwinding_on_termination

# By the panel of the help page that shows them. Each is the function `command` in the module of its name.
COMMANDS = {
    "Write a spec": ("list", "show", "new", "check", "lsp", "schema", "import"),
    "Understand it": ("analyze", "draw", "diff", "compare", "table", "fit"),
    "Run it": ("compile", "bench", "weights", "predict"),
    "Experiment": ("data", "train", "evaluate", "explain"),
}
_MODULES = {"import": "import_model", "list": "list_specs"}

_PluginOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE", help="Run this Python file, for the ops that it defines.", rich_help_panel="Plugins"
    ),
]

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc|Cannot allocate memory")


def build_app(only: str | None = None) -> typer.Typer:
    """With `only`, just that command is imported, which keeps its start quick."""
    app = typer.Typer(
        name="archspec",
        cls=Group,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_top)
    panels = {name: panel for panel, names in COMMANDS.items() for name in names}
    names = [only] if only in panels else list(panels)
    if only == "--version":
        names = []
    for name in names:
        module = importlib.import_module(f"archspec.cli.{_MODULES.get(name, name)}")
        app.command(name, cls=Command, rich_help_panel=panels[name])(
            module.command if name == "list" else _with_plugins(module.command)
        )
    return app


def _with_plugins(command: Callable[..., None]) -> Callable[..., None]:
    """The command with one more option, `--plugin`, whose files are run before it."""

    @functools.wraps(command)
    def run(plugins: list[Path] | None = None, **options: object) -> None:
        for path in plugins or ():
            archspec.load_plugin(path)
        command(**options)

    signature = inspect.signature(command, eval_str=True)
    option = inspect.Parameter("plugins", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_PluginOption)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
    run.__annotations__ = {**command.__annotations__, "plugins": _PluginOption}
    return run


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"archspec {version('archspec-nn')}")
        raise typer.Exit


def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """A compiler for network architectures: a short YAML spec becomes a torch module, an analysis or a diagram."""
    token = in_command.set(True)
    context.call_on_close(lambda: in_command.reset(token))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A name in Chinese must not fail on a Latin-1 terminal.
    # A library's file and line mean nothing to the user of a command.
    warnings.formatwarning = lambda message, *place, **more: f"warning: {message}\n"
    # Else pydantic reads every installed package's metadata in search of its plugins, a tenth of the time of `check`.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    try:
        try:
            # Imports make many objects and no garbage, so collecting among them only costs time.
            gc.disable()
            app = build_app(sys.argv[1] if len(sys.argv) > 1 else None)
            gc.freeze()
            gc.set_threshold(50_000)
            gc.enable()
            with unwinding_on_termination():  # So that a job queue's SIGTERM leaves no temporary files.
                app(prog_name="archspec")
        finally:
            gc.freeze()  # Else Python goes through all objects again as it exits, which is slow with torch's.
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(_interrupted())
    except SystemExit as ending:
        # typer turns Ctrl-C into this status without a word.
        sys.exit(_interrupted() if ending.code == 130 else ending.code)
    except BrokenPipeError:
        _drop_output()
        sys.exit(1)
    except Exception as failure:
        if (explained := _explain(failure)) is None:
            raise
        _drop_output()
        print_error(explained)
        sys.exit(1)


def _interrupted() -> int:
    print("interrupted", file=sys.stderr)
    return 130


def _drop_output() -> None:
    """Keep Python from failing again, at exit, on output that cannot be written."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explain(failure: Exception) -> ArchspecError | None:
    """The one line for a failure that is not our own fault."""
    if isinstance(failure, ArchspecError):
        return failure
    if isinstance(failure, MemoryError) or _OUT_OF_MEMORY.search(str(failure)):
        return ArchspecError("out of memory: use a smaller batch, input or network")
    if isinstance(failure, OSError):
        return ArchspecError(
            f"{failure.filename}: {failure.strerror}" if failure.filename else failure.strerror or failure
        )
    return None
