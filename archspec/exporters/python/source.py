"""Puts the exported file together: its docstring, imports, copied definitions and classes."""

import textwrap
from typing import Any

from torch import nn

from archspec.backend.module import class_name
from archspec.diagnostics import ArchspecError, printable
from archspec.exporters.python.classes import group_into_classes, write_class
from archspec.exporters.python.instances import find_instances
from archspec.exporters.python.library import library_names, preamble
from archspec.exporters.python.names import Names, is_attribute
from archspec.exporters.python.printer import Line, render
from archspec.graph.graph import Graph
from archspec.ops.custom import Custom

_LONGEST_CLASS_NAME = 40
_TEXT_WIDTH = 110


def python_source(graph: Graph) -> str:
    """Gives a module that needs only torch, and whose last class is the network, with the same `state_dict` keys."""
    modules = _plugin_modules(graph)
    names = Names({*library_names(), *modules})
    network = _class_name(names, library_names(), graph.name, "Network")
    instances = find_instances(graph)
    classes = []
    for group in group_into_classes(instances):
        if group[0] is instances[-1]:
            name, paragraphs = network, _interface(graph)
        else:
            name = _class_name(names, {*library_names(), network}, group[0].title, "Block")
            paragraphs = [group[0].summary]
        classes.append(render(write_class(name, _docstring(paragraphs), group)))
    code = "\n\n\n".join(classes)
    imports, aliases, definitions = preamble(code, modules)

    title = f"{graph.name}: {graph.description}" if graph.description else graph.name
    needs = " and ".join(["torch", *sorted(modules)])
    usage = f"Written by archspec. `{network}()` needs only {needs}, and loads the same weights as the compiled spec."
    docstring = render(_docstring([title, graph.source, usage]))
    opening = "\n\n".join(part for part in (docstring, imports, f'__all__ = ["{network}"]', aliases) if part)
    return "\n\n\n".join([opening, *definitions, code]) + "\n"


def load_source(text: str, filename: str = "<exported>") -> nn.Module:
    """Runs what `python_source` wrote, and constructs its network."""
    namespace: dict[str, Any] = {"__name__": "exported"}
    exec(compile(text, filename, "exec"), namespace)
    network: nn.Module = namespace[namespace["__all__"][0]]()
    return network


def _plugin_modules(graph: Graph) -> set[str]:
    """Gives the modules that the ops written in Python are imported from."""
    layers = {node.op.layer: node.op.key for node in graph.nodes if isinstance(node.op, Custom)}
    for layer, key in layers.items():
        name = f"{layer.__module__}.{layer.__qualname__}"
        if layer.__module__ == "__main__" or not all(map(is_attribute, name.split("."))):
            hint = "define it at the top level of a file whose name is a Python name"
            raise ArchspecError(f"exported Python cannot import the op `{key}` as `{name}`; {hint}")
    return {layer.__module__ for layer in layers}


def _class_name(names: Names, others: set[str], words: str, suffix: str) -> str:
    name = class_name(words)[:_LONGEST_CLASS_NAME]
    # A name that Python or one of the `others` has gets a word, and a further variant of a block gets a number.
    if name in others or not Names().is_free(name) or name in ("I", "O"):
        name += suffix
    return names.take(name, separator="V" if name[-1].isdigit() else "")


def _interface(graph: Graph) -> list[str]:
    """Gives the paragraphs that say what the network takes and gives."""

    def shown(id: int) -> str:
        return f"[batch, {', '.join(map(str, graph.nodes[id].shape))}]"

    inputs = [f"{node.path} {shown(node.id)}" if len(graph.inputs) > 1 else shown(node.id) for node in graph.inputs]
    main, *heads = graph.outputs
    sentences = ["When a head runs, the result is a dict that has this as `out`."] if heads else []
    for head in heads:
        sentence = f"`{head.name}` is {shown(head.node)}"
        if head.training_only:
            sentence += ", in training mode only"
        if head.loss_weight != 1:
            sentence += f", with a loss weight of {head.loss_weight:g}"
        sentences.append(f"{sentence}.")
    return [f"Takes {' and '.join(inputs)}, and gives {shown(main.node)}.", " ".join(sentences)]


def _docstring(paragraphs: list[str]) -> list[Line]:
    """Users' text stays text: it is escaped after it is wrapped, so that no escape is cut in two."""
    lines: list[str] = []
    for text in paragraphs:
        paragraph = " ".join(printable(text).split())
        if paragraph and lines:
            lines.append("")
        # An escaped character, or one of Chinese, takes two columns.
        is_narrow = paragraph.isascii() and "\\" not in paragraph and '"' not in paragraph
        for line in textwrap.wrap(paragraph, _TEXT_WIDTH if is_narrow else _TEXT_WIDTH // 2):
            lines.append(line.replace("\\", "\\\\").replace('"', '\\"'))
    if len(lines) <= 1:
        return [Line(f'"""{line}"""') for line in lines]
    return [Line(f'"""{lines[0]}'), *map(Line, lines[1:]), Line('"""')]
