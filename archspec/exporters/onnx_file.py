"""`.onnx`: the module in eval mode with its weights, for any batch size, with the spec's input and output names."""

import io
from pathlib import Path

import torch
from torch import Tensor, nn

from archspec.diagnostics import ArchspecError, require
from archspec.exporters.onnx_layers import replace_layers
from archspec.exporters.program_file import refusals
from archspec.graph.graph import MAIN_OUTPUT, Graph
from archspec.verification import Agreement, Reference, Result, Runner, plain_copy, random_batch, random_copy

OPSET = 18
_LARGEST_FILE = 2**31 - 2**24  # Protocol buffers end at 2 GiB, and the graph needs room too.


def require_onnx() -> None:
    for package in ("onnx", "onnxruntime"):
        require(package, "onnx")


@torch.no_grad()
def write_onnx(graph: Graph, model: nn.Module, path: Path) -> dict[str, Agreement]:
    if 4 * sum(tensor.numel() for tensor in model.state_dict().values()) > _LARGEST_FILE:
        raise ArchspecError(f"the weights of {graph.name} exceed the 2 GiB that an ONNX file holds; export it as .pt2")
    own = Reference(module := plain_copy(model), random_batch(graph, 2))
    path.write_bytes(_translate(graph, module, own))
    run = _session(graph, str(path))
    comparisons = {
        "on the model's weights": own.judge(run(*own.inputs)),
        "on a batch of one": own.judge(run(*(x[:1] for x in own.inputs)), samples=1),
    }
    del run
    # The same translation and the same folding, on weights that hide nothing.
    random = Reference(module := random_copy(graph, model), own.inputs)
    run = _session(graph, _translate(graph, module, random))
    return {"on random weights": random.judge(run(*random.inputs)), **comparisons}


def _translate(graph: Graph, module: nn.Module, reference: Reference) -> bytes:
    """The file for the reference's module, which is changed. BatchNorm is folded into a convolution before it."""
    inputs = [node.path for node in graph.inputs]
    outputs = reference.expected if isinstance(reference.expected, dict) else {MAIN_OUTPUT: reference.expected}
    if shared := next((name for name in outputs if name in inputs), None):
        raise ArchspecError(f"`{shared}` names both an input and an output, which ONNX forbids; rename one of them")
    stream = io.BytesIO()
    with refusals("the ONNX exporter"):
        # The tracing exporter is several times as quick as torch's other one, and a spec has no control flow to miss.
        torch.onnx.export(
            replace_layers(module),
            tuple(x[:1] for x in reference.inputs),
            stream,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=list(outputs),
            dynamic_axes={name: {0: "batch"} for name in [*inputs, *outputs]},
            opset_version=OPSET,
            dynamo=False,
        )
    model = require("onnx", "onnx").load_from_string(stream.getvalue())
    model.doc_string, model.graph.name = graph.description, graph.name
    for value, tensor in zip(model.graph.output, outputs.values(), strict=True):
        # The exporter loses track of sizes after some layers.
        shape = value.type.tensor_type.shape
        shape.Clear()
        shape.dim.add().dim_param = "batch"
        for size in tensor.shape[1:]:
            shape.dim.add().dim_value = size
    data: bytes = model.SerializeToString()
    return data


def _session(graph: Graph, model: str | bytes) -> Runner:
    onnxruntime = require("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Failures arrive as exceptions.
    with refusals("ONNX Runtime"):
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(*tensors: Tensor) -> Result:
        given = {node.path: x.numpy() for node, x in zip(graph.inputs, tensors, strict=True)}
        with refusals("ONNX Runtime"):  # The file lacks an input that only training reads.
            arrays = session.run(None, {one.name: given[one.name] for one in session.get_inputs()})
        results = {one.name: torch.from_numpy(array) for one, array in zip(session.get_outputs(), arrays, strict=True)}
        return results if len(results) > 1 else results[MAIN_OUTPUT]

    return run
