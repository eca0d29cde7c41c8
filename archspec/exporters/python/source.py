"""The whole exported file."""

import textwrap
from typing import Any

from torch import nn

from archspec.backend.module import class_name
from archspec.diagnostics import ArchspecError, printable
from archspec.exporters.python.classes import share_classes, write_class
from archspec.exporters.python.instances import read_instances
from archspec.exporters.python.layout import Line, render
from archspec.exporters.python.library import library_names, preamble
from archspec.exporters.python.names import Names, is_attribute
from archspec.graph.graph import Graph
from archspec.ops.custom import Custom

_LONGEST_CLASS_NAME = 40
_TEXT_WIDTH = 110


def python_source(graph: Graph) -> str:
    """A module that needs only torch, and whose last class is the network, with the same `state_dict` keys."""
    modules = _plugin_modules(graph)
    names = Names({*library_names(), *modules})
    network = _class_name(names, library_names(), graph.name, "Network")
    others = {*library_names(), network}
    instances = read_instances(graph)
    classes = []
    for group in share_classes(instances):
        if group[0] is instances[-1]:
            lines = write_class(network, _docstring(_interface(graph)), group)
        else:
            name = _class_name(names, others, group[0].title, "Block")
            lines = write_class(name, _docstring([group[0].summary]), group)
        classes.append(render(lines))
    code = "\n\n\n".join(classes)
    imports, (aliases, *definitions) = preamble(code, modules)

    about = [f"{graph.name}: {graph.description}" if graph.description else graph.name, graph.source]
    needs = " and ".join(["torch", *sorted(modules)])
    usage = f"Written by archspec. `{network}()` needs only {needs}, and loads the same weights as the compiled spec."
    opening = [render(_docstring([*about, usage])), imports, f'__all__ = ["{network}"]', aliases]
    return "\n\n\n".join(["\n\n".join(filter(None, opening)), *definitions, code]) + "\n"


def load_source(text: str, filename: str = "<exported>") -> nn.Module:
    """Run what `python_source` wrote, and construct its network."""
    namespace: dict[str, Any] = {"__name__": "exported"}
    exec(compile(text, filename, "exec"), namespace)
    network: nn.Module = namespace[namespace["__all__"][0]]()
    return network


def _plugin_modules(graph: Graph) -> set[str]:
    """The modules that the ops written in Python are imported from."""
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
    is_foreign = name in others or not Names().is_free(name) or name in ("I", "O")
    return names.take(name + suffix if is_foreign else name, separator="V" if name[-1].isdigit() else "")


def _interface(graph: Graph) -> list[str]:
    def shown(id: int) -> str:
        return f"[batch, {', '.join(map(str, graph.nodes[id].shape))}]"

    inputs = [f"{node.path} {shown(node.id)}" if len(graph.inputs) > 1 else shown(node.id) for node in graph.inputs]
    heads = [
        f"`{output.name}` is {shown(output.node)}{', in training mode only' if output.training_only else ''}"
        + ("." if output.loss_weight == 1 else f", with a loss weight of {output.loss_weight:g}.")
        for output in graph.outputs[1:]
    ]
    further = ["When a head runs, the result is a dict that has this as `out`.", *heads] if heads else []
    return [f"Takes {' and '.join(inputs)}, and gives {shown(graph.outputs[0].node)}.", " ".join(further)]


def _docstring(paragraphs: list[str]) -> list[Line]:
    """Users' text stays text: it is escaped after it is wrapped, so that no escape is cut in two."""
    lines: list[str] = []
    for paragraph in filter(None, (" ".join(printable(text).split()) for text in paragraphs)):
        is_narrow = paragraph.isascii() and "\\" not in paragraph and '"' not in paragraph
        wrapped = textwrap.wrap(paragraph, _TEXT_WIDTH if is_narrow else _TEXT_WIDTH // 2)
        lines += ["", *(line.replace("\\", "\\\\").replace('"', '\\"') for line in wrapped)]
    if len(lines) <= 2:
        return [Line(f'"""{line}"""') for line in lines[1:]]
    return [Line(f'"""{lines[1]}'), *map(Line, lines[2:]), Line('"""')]
