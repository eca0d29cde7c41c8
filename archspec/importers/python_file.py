"""A user's own model, built by running the Python file that defines it."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torch import nn

from archspec.diagnostics import ArchspecError, argument, printable, quoted, suggest


@contextmanager
def user_model(file: Path, name: str, arguments: Mapping[str, object]) -> Iterator[nn.Module]:
    """`name` is a class, a function that gives a model, or a model. Meanwhile the files beside it can be imported."""
    if not file.is_file():
        raise ArchspecError(f"there is no file {file}")
    folder, parts = file.resolve().parent, [file.stem]
    search = [str(folder)]
    while (folder / "__init__.py").is_file():  # A file in a package may import its neighbours with dots.
        folder, parts = folder.parent, [folder.name, *parts]
    search += [str(folder), str(Path.cwd())]
    before, argv = sys.path[:], sys.argv
    sys.path[:0], sys.argv = search, [str(file)]
    try:
        yield _built(file, ".".join(parts), name, arguments)
    finally:
        sys.path[:], sys.argv = before, argv


def _built(file: Path, module: str, name: str, arguments: Mapping[str, object]) -> nn.Module:
    with _blaming(file, "running it"):
        names = runpy.run_path(str(file), run_name=module)
    if name not in names:
        own = [
            key
            for key, each in names.items()
            if isinstance(each, nn.Module) or getattr(each, "__module__", "") == module
        ]
        raise ArchspecError(f"{file} defines no {quoted(name)}: {suggest(name, own, 'classes and functions')}")
    made = names[name]
    if isinstance(made, nn.Module) and arguments:
        raise ArchspecError(f"`{name}` is a model that is already built, so it takes no {argument('arguments')}")
    if callable(made) and not isinstance(made, nn.Module):
        try:
            inspect.signature(made).bind(**arguments)
        except TypeError as failure:
            example = argument("arguments", "NAME=VALUE")
            raise ArchspecError(f"cannot call `{name}`: {failure}; its arguments are given with {example}") from None
        with _blaming(file, f"`{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})`"):
            made = made(**arguments)
    if not isinstance(made, nn.Module):
        raise ArchspecError(f"`{name}` in {file} gives {type(made).__name__}, not a torch.nn.Module")
    return made


@contextmanager
def _blaming(file: Path, what: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (Exception, SystemExit) as failure:  # It is the user's code, and may raise anything.
        lines = [frame.lineno for frame in traceback.extract_tb(failure.__traceback__) if frame.filename == str(file)]
        place = f"{file}:{lines[-1]}" if lines else file
        raise ArchspecError(
            f"{place}: {what} fails with {type(failure).__name__}: {printable(str(failure))}"
        ) from failure
