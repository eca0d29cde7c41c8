"""The help pages: a usage line, a description, and a short list for each panel of options or commands.

typer's own show Python's types, such as `<bool>` after every flag, and need three times the lines.
"""

import inspect
import textwrap
from collections.abc import Iterable
from enum import Enum
from typing import Any, get_args

from typer import BadParameter
from typer.core import TyperCommand, TyperGroup

from archspec.diagnostics import validation_reason

_Row = tuple[str, str]  # What is typed, and what it means.

_WIDEST_NAME = 24


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except BadParameter as refusal:
            refusal.message = validation_reason(refusal.message)  # typer checks values with pydantic.
            raise

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.get_params(ctx) if each.param_type_name == "argument"]
        return ["[OPTIONS]", *map(_in_usage, arguments)]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _print_page(self, ctx, _parameter_panels(self, ctx))


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        panels: dict[str, list[_Row]] = {}
        for name, command in self.commands.items():
            summary = _paragraphs(command.help)[0]
            panels.setdefault(getattr(command, "rich_help_panel", "Commands"), []).append((name, summary))
        _print_page(self, ctx, panels | _parameter_panels(self, ctx))


def choices_of(annotation: Any) -> list[str]:
    """The words that an enumeration or a literal allows, also inside a list or a union."""
    if isinstance(annotation, str):
        return [annotation]
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [member.value for member in annotation]
    return [word for part in get_args(annotation) for word in choices_of(part)]


def _in_usage(argument: Any) -> str:
    name = (argument.metavar or argument.name.upper()).strip("[]")
    return name if argument.required else f"[{name}]"


def _parameter_panels(command: Any, context: Any) -> dict[str, list[_Row]]:
    declared = inspect.signature(command.callback, eval_str=True).parameters
    panels: dict[str, list[_Row]] = {"Arguments": [], "Options": []}
    for parameter in command.get_params(context):
        if parameter.param_type_name == "argument":
            panels["Arguments"].append((_in_usage(parameter).strip("[]"), parameter.help or ""))
        elif not parameter.hidden:
            choices = choices_of(declared[parameter.name].annotation) if parameter.name in declared else []
            row = _typed(parameter), _meaning(parameter, choices)
            panels.setdefault(parameter.rich_help_panel or "Options", []).append(row)
    return panels


def _typed(option: Any) -> str:
    """Such as `-o, --output FILE`."""
    names = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    if option.is_flag:
        return names
    return f"{names} {option.metavar or 'WORD'}"


def _meaning(option: Any, choices: list[str]) -> str:
    sentences = [option.help or ""]
    if choices:
        sentences.append(f"One of {', '.join(choices)}.")
    if option.required:
        sentences.append("Required.")
    elif isinstance(option.show_default, str):
        sentences.append(f"Default: {option.show_default}.")
    elif option.show_default and isinstance(option.default, str | int | float) and not option.is_flag:
        sentences.append(f"Default: {option.default}.")
    return " ".join(sentences)


def _paragraphs(text: str | None) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in (text or "").split("\n\n")]


def _print_page(command: Any, context: Any, panels: dict[str, list[_Row]]) -> None:
    from rich.console import Console

    console = Console(highlight=False, markup=False, emoji=False)
    console.print(f"Usage: {context.command_path} {' '.join(command.collect_usage_pieces(context))}", style="bold")
    for paragraph in _paragraphs(command.help):
        console.print(f"\n{paragraph}")
    width = min(_WIDEST_NAME, max(len(name) for rows in panels.values() for name, _ in rows))
    for title, rows in panels.items():
        if rows:
            console.print(f"\n{title}:", style="bold")
            _print_rows(console, rows, width)


def _print_rows(console: Any, rows: Iterable[_Row], width: int) -> None:
    """A name that is wider than its column gets a line of its own."""
    indent = " " * (width + 4)
    for name, meaning in rows:
        lines = textwrap.wrap(meaning, max(20, console.width - len(indent)), break_on_hyphens=False)
        gap = f"\n{indent}" if len(name) > width else " " * (width + 2 - len(name))
        console.out(f"  {name}", style="cyan", end="")
        console.out(gap + f"\n{indent}".join(lines))
