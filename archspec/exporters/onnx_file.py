"""`.onnx`: the module in eval mode with its weights, with the spec's names, for every size that the network takes."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from archspec.analysis.detector import find_detector
from archspec.exporters.onnx import onnx_model, open_session
from archspec.exporters.onnx.detection import add_decoding
from archspec.exporters.refusals import refusals
from archspec.graph.graph import Graph
from archspec.graph.onnx_digest import DIGEST_KEY, onnx_digest
from archspec.verification import (
    Agreement,
    ReferenceRun,
    Result,
    Runner,
    other_sizes,
    plain_copy,
    random_batch,
    random_copy,
    small,
)


def write_onnx(graph: Graph, model: nn.Module, path: Path, metadata: Mapping[str, str]) -> dict[str, Agreement]:
    trial, names = small(graph), [node.path for node in graph.inputs]
    module = random_copy(graph, model)
    random = ReferenceRun(module, random_batch(trial, 2), trial)
    declared = {output.name: output.node for output in graph.outputs}
    is_dict = isinstance(random.expected, dict)
    returned = random.expected if isinstance(random.expected, dict) else [graph.outputs[0].name]
    outputs = {name: declared[name] if name in declared else graph.result(name).id for name in returned}

    def written(module: nn.Module, metadata: Mapping[str, str]) -> Runner:
        """Through the file, since a session that is given the bytes keeps them. VGG's are over 500 MB."""
        proto = onnx_model(graph, module.state_dict(), outputs)
        for key, value in metadata.items():
            proto.metadata_props.add(key=key, value=value)
        if "spec" in metadata:
            digest = onnx_digest(memoryview(proto.SerializeToString()), graph, metadata["spec"])
            proto.metadata_props.add(key=DIGEST_KEY, value=digest)
        path.write_bytes(proto.SerializeToString())
        del proto
        session = open_session(path, inputs=names)

        def run(*tensors: Tensor) -> Result:
            with refusals("ONNX Runtime"):
                result = session(*tensors)
            return dict.fromkeys(outputs, result) if is_dict and isinstance(result, Tensor) else result

        return run

    # The same translation as the file's, on weights that hide nothing.
    run = written(module, {})
    checks = {"on random weights": random.check(run)}
    for other in other_sizes(trial)[:1] if other_sizes(graph) else ():
        checks["at another size"] = ReferenceRun(module, random_batch(other, 2), other).check(run)
    del run, module

    module = plain_copy(model)
    run, own = written(module, metadata), ReferenceRun(module, random.inputs, trial)
    checks |= {"on the model's weights": own.check(run), "on a batch of one": own.check(run, samples=1)}
    if detector := find_detector(graph):
        checks["with its boxes decoded"] = add_decoding(path, detector, module, random.inputs[0])
    return checks
