"""`.onnx`: the module in eval mode with its weights, for any batch size, with the spec's input and output names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from archspec.backend.agreement import Result
from archspec.backend.export.onnx_layers import replace_layers
from archspec.backend.export.probe import Agreement, Reference, plain_copy, random_batch, random_copy
from archspec.backend.export.program_file import capture, refusals
from archspec.diagnostics import ArchspecError, require
from archspec.graph.graph import MAIN_OUTPUT, Graph

OPSET = 18
_LARGEST_FILE = 2**31 - 2**24  # Protocol buffers end at 2 GiB, and the graph needs room too.


def require_onnx() -> None:
    for package in ("onnx", "onnxscript", "onnxruntime"):
        require(package, "onnx")


@torch.no_grad()
def write_onnx(graph: Graph, model: nn.Module, path: Path) -> dict[str, Agreement]:
    if 4 * sum(tensor.numel() for tensor in model.state_dict().values()) > _LARGEST_FILE:
        raise ArchspecError(f"the weights of {graph.name} exceed the 2 GiB that an ONNX file holds; export it as .pt2")
    own = Reference(plain_copy(model), random_batch(graph, 2))
    inputs = [node.path for node in graph.inputs]
    outputs = list(own.expected) if isinstance(own.expected, dict) else [MAIN_OUTPUT]
    if shared := next((name for name in outputs if name in inputs), None):
        raise ArchspecError(f"`{shared}` names both an input and an output, which ONNX forbids; rename one of them")

    with refusals("the ONNX exporter"):
        program = capture(graph, replace_layers(own.module))
        translated = torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False)
        assert translated is not None
        path.write_bytes(_finished(graph, translated, own.module, inputs, outputs))
    with refusals("ONNX Runtime"):
        run = _session(str(path), inputs, outputs)
        comparisons = {
            "on the model's weights": own.judge(run(*own.inputs)),
            "on a batch of one": own.judge(run(*(x[:1] for x in own.inputs)), samples=1),
        }
        del run
        # The same translation and the same folding, on weights that hide nothing.
        random = Reference(random_copy(graph, model), own.inputs)
        run = _session(_finished(graph, translated, random.module, inputs, outputs), inputs, outputs)
        return {"on random weights": random.judge(run(*random.inputs)), **comparisons}


def _finished(graph: Graph, translated: Any, module: nn.Module, inputs: list[str], outputs: list[str]) -> bytes:
    """The file for a translation with the weights of `module`: BatchNorm folded, and the spec's names."""
    program = torch.onnx.ONNXProgram(translated.model.clone(), None)
    program.apply_weights(module.state_dict())
    program.optimize()
    model = program.model
    model.doc_string, model.graph.name = graph.description, graph.name

    public = dict(zip([*model.graph.inputs, *model.graph.outputs], [*inputs, *outputs], strict=True))
    for node in model.graph:
        node.metadata_props.clear()
        for value in node.outputs:
            if value not in public and value.name in public.values():
                value.name = f"{value.name}/inner"
    for value, name in public.items():
        value.name = name
        value.shape = type(value.shape)(["batch", *value.shape[1:]])
    model.graph.metadata_props.clear()
    data: bytes = program.model_proto.SerializeToString()
    return data


def _session(model: str | bytes, inputs: list[str], outputs: list[str]) -> Callable[..., Result]:
    onnxruntime = require("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Failures arrive as exceptions.
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(*tensors: Tensor) -> Result:
        arrays = session.run(outputs, {name: x.numpy() for name, x in zip(inputs, tensors, strict=True)})
        results = dict(zip(outputs, map(torch.from_numpy, arrays), strict=True))
        return results if len(results) > 1 else results[MAIN_OUTPUT]

    return run
