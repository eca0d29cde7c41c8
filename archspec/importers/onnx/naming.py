"""The modules that a file's nodes came from, as far as its exporter noted them."""

import ast
from typing import Any, NamedTuple


class Origin(NamedTuple):
    """One of the modules round a node."""

    name: str  # Within the module round it. An item of a list has both parts, as in `blocks.3`.
    kind: str  # Its class, if the file says.

    @property
    def is_numbered(self) -> bool:
        return self.name.rpartition(".")[2].isdigit()


def origins(node: Any) -> tuple[Origin, ...]:
    """From the outside in. torch's newer exporter lists them in metadata, and most others in the node's name."""
    notes = {entry.key.removeprefix("pkg.torch.onnx."): entry.value for entry in node.metadata_props}
    try:
        paths, classes = (ast.literal_eval(notes[key])[1:-1] for key in ("name_scopes", "class_hierarchy"))
        found = [Origin(path, kind.rpartition(".")[2]) for path, kind in zip(paths, classes, strict=True)]
        if found and node.op_type.startswith("Conv") and node.input[1].endswith(".weight"):
            # With a BatchNorm folded into it, it has the BatchNorm's notes.
            found[-1] = Origin(node.input[1].removesuffix(".weight"), "")
        outer = ["", *paths]
        return tuple(one._replace(name=one.name.removeprefix(f"{outer[at]}.")) for at, one in enumerate(found))
    except (LookupError, ValueError, SyntaxError, TypeError, AttributeError):
        parts = ["", *filter(None, node.name.split("/")[:-1])]
        return tuple(Origin(part.removeprefix(f"{parts[at]}."), "") for at, part in enumerate(parts[1:]))
