"""`archspec show`."""

import os
from typing import Annotated

import typer

from archspec.cli.options import InputOption, SetOption, WithOption, complete_spec, load_network
from archspec.diagnostics import ArchspecError, closest, printable, quoted
from archspec.language.spec.keywords import CONSTRUCTS
from archspec.language.spec.sources import SUFFIXES, bundled_patches, bundled_specs
from archspec.language.spec.standard import standard_blocks
from archspec.ops import OPS, find_op
from archspec.ops.aliases import our_op


def _complete(incomplete: str) -> list[str]:
    keys = [key for key in (*OPS, *standard_blocks(), *CONSTRUCTS) if key.startswith(incomplete)]
    return keys + complete_spec(incomplete)


def command(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="An op, a block, a construct or a spec.", autocompletion=_complete),
    ] = None,
    settings: SetOption = None,
    inputs: InputOption = None,
    patches: WithOption = None,
) -> None:
    """Show an op's or block's fields with an example, or a spec's params and the paths that edits can use.

    Without a name, it lists the ops and blocks.
    """
    from archspec.views.reference import entry_text, find_entry, index_text
    from archspec.views.starter import spec_summary

    if name is None:
        print(index_text(), end="")
        return
    is_file = any(os.path.exists(name + suffix) for suffix in ("", *SUFFIXES))  # noqa: PTH110 (for names of any length)
    is_spec = is_file or name in bundled_specs() or name.lower().endswith(SUFFIXES)
    if not is_spec:
        find_op(name.lower())  # It may be an op of an installed package.
    if entry := find_entry(name, standard_blocks()):
        print(entry_text(entry), end="")
    elif is_spec:
        print(spec_summary(load_network(name, settings, inputs, patches).expansion), end="")
    elif name in bundled_patches():
        print(*map(printable, bundled_patches()[name].read_text("utf-8").splitlines()), sep="\n")
    else:
        match = our_op(name) or closest(name, [*OPS, *standard_blocks(), *CONSTRUCTS, *bundled_specs()])
        hint = f"did you mean `{match}`?" if match else "`archspec show` and `archspec list` name them"
        raise ArchspecError(f"there is no op, block or spec {quoted(name)}: {hint}")
