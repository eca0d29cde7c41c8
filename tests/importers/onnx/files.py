"""ONNX files to import, and ONNX Runtime as the judge."""

import warnings

import numpy
import onnx
import onnxruntime
import torch

import archspec
from tests.support import randomize


def written(path, text, opset=17, **shapes):
    """A file from ONNX's own text form. Each keyword is a random weight of that shape, or the array itself."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}, "mine": 1]> net {text}'.replace('"", ', ", ")
    )
    generator = numpy.random.default_rng(0)
    for name, shape in shapes.items():
        array = shape if isinstance(shape, numpy.ndarray) else generator.normal(0, 0.4, shape).astype(numpy.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def by_torch(path, model, shape, batch=1, **options):
    torch.manual_seed(0)
    options = {"dynamo": False, "input_names": ["x"], "verbose": False} | options
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(randomize(model).eval(), (torch.randn(batch, *shape),), path, **options)
    return path


def runtime(path, x, **others):
    """The file's first output, a sample at a time unless it fixes a larger batch."""
    session = onnxruntime.InferenceSession(path)
    port = session.get_inputs()[0]
    step = port.shape[0] if isinstance(port.shape[0], int) else 1
    parts = [session.run(None, {port.name: part.contiguous().numpy(), **others})[0] for part in x.split(step)]
    return torch.from_numpy(numpy.concatenate(parts)).float()


def spec_output(network, x):
    with torch.no_grad():
        result = network.compile("cpu").eval()(x)
    return result["out"] if isinstance(result, dict) else result


def assert_imports(path, input=None, sizes=()):
    """The network, which gave the file's outputs at its own size and at `sizes`."""
    network = archspec.import_model(path, input)
    channels, *own = network.graph.inputs[0].shape
    for size in (own, *sizes):
        x = torch.randn(4, channels, *size)
        torch.testing.assert_close(spec_output(network, x), runtime(path, x), rtol=1e-4, atol=1e-4)
    return network


def ops(network):
    return [node.op.key for node in network.graph.nodes[len(network.graph.inputs) :]]
