"""Finds the definitions and imports that an exported file needs, and copies them from our own source."""

import ast
import functools
import inspect
import symtable
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from archspec.backend import boundary, layers, sequences, tokens, variants
from archspec.exporters.python import containers

_COPIED_MODULES = (boundary, layers, sequences, tokens, variants, containers)
_GENERATED_IMPORTS = "import math\nfrom collections.abc import Callable\nimport torch\nfrom torch import Tensor, nn"


@dataclass(frozen=True)
class _Definition:
    text: str
    needs: frozenset[str]
    is_assignment: bool


@dataclass(frozen=True)
class _Library:
    definitions: dict[str, _Definition]
    imports: dict[str, tuple[str, str]]  # For each name, the module that it is from, if any, and its clause.


def library_names() -> set[str]:
    return {*_library().definitions, *_library().imports}


def preamble(code: str, modules: Iterable[str]) -> tuple[str, str, list[str]]:
    """Gives the imports, type aliases and definitions that `code` needs. `modules` are those of users' own ops."""
    library = _library()
    needed: set[str] = set()
    pending = list(_global_names(code))
    while pending:
        name = pending.pop()
        if name not in needed and name in library.definitions:
            pending += library.definitions[name].needs
        needed.add(name)
    copied = [definition for name, definition in library.definitions.items() if name in needed]
    aliases = [definition.text for definition in copied if definition.is_assignment]
    definitions = [definition.text for definition in copied if not definition.is_assignment]
    imports = [library.imports[name] for name in needed if name in library.imports]
    imports += [("", module) for module in modules]
    return _import_lines(imports), "\n".join(aliases), definitions


def _import_lines(imports: list[tuple[str, str]]) -> str:
    """Sorts imports as isort does: the standard library first, and in each section `import` before `from`."""
    statements = [(clause, f"import {clause}") for module, clause in sorted(imports) if not module]
    for module in sorted({module for module, _ in imports if module}):
        clauses = sorted(clause for source, clause in imports if source == module)
        statements.append((module, f"from {module} import {', '.join(clauses)}"))
    standard: list[str] = []
    others: list[str] = []
    for module, statement in statements:
        section = standard if module.partition(".")[0] in sys.stdlib_module_names else others
        section.append(statement)
    return "\n\n".join("\n".join(section) for section in (standard, others) if section)


def _global_names(code: str) -> frozenset[str]:
    """Finds the names that some code takes from its module. A local variable called `position` is not among them."""
    names = set()
    tables = [symtable.symtable(code, "<exported>", "exec")]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return frozenset(names)


@functools.cache
def _library() -> _Library:
    library = _Library({}, {})
    for source in (_GENERATED_IMPORTS, *map(inspect.getsource, _COPIED_MODULES)):
        lines = source.splitlines()
        for node in ast.parse(source).body:
            if isinstance(node, ast.Import | ast.ImportFrom) and "from archspec" not in lines[node.lineno - 1]:
                for alias in node.names:
                    library.imports[alias.asname or alias.name] = (getattr(node, "module", ""), ast.unparse(alias))
            elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.Assign):
                first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
                name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.name
                text = "\n".join(lines[first - 1 : node.end_lineno])
                library.definitions[name] = _Definition(text, _global_names(text), isinstance(node, ast.Assign))
    return library
