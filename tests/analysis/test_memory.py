"""Memory, judged by torch's saved-tensor hooks and by the storages that are alive while a module runs."""

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from archspec.analysis import analyze
from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError
from archspec.language.expand import load_file, load_text


def kept_for_backward(module, batch):
    stored = {tensor.untyped_storage().data_ptr() for tensor in [*module.parameters(), *module.buffers()]}
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        module.train()(batch)
    return sum(storage.nbytes() for address, storage in kept.items() if address not in stored)


class Peak(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.alive, self.most = {}, 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        tensor = result[0] if isinstance(result, tuple) else result  # The rest is a kernel's scratch space.
        if isinstance(tensor, torch.Tensor) and not function.is_view:
            self.alive[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()
        self.alive = {storage: size for storage, size in self.alive.items() if not storage.expired()}
        self.most = max(self.most, sum(self.alive.values()))
        return result


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("resnet50", 64),
        ("densenet121", 64),
        ("mobilenet_v2", 64),
        pytest.param("inception_v3", 299, marks=pytest.mark.slow),
        *(
            pytest.param(name, 224, marks=pytest.mark.slow)
            for name in ["resnet50", "densenet121", "mobilenet_v2", "inception_v1", "res2net50", "cbam_resnet50"]
        ),
    ],
)
def test_real_networks(name, size):
    graph = load_file(name, {}, [3, size, size]).graph
    memory, module = analyze(graph, batch=2).memory, build_module(graph)
    assert memory.weights == sum(tensor.nbytes for tensor in module.state_dict().values())
    assert memory.training == pytest.approx(kept_for_backward(module, torch.rand(2, 3, size, size)), rel=0.01)
    with torch.no_grad(), Peak() as peak:
        module.eval()(torch.rand(2, 3, size, size))
    assert memory.inference == pytest.approx(peak.most, rel=0.01)


@pytest.mark.parametrize(
    "layer",
    [
        *"relu relu6 leaky_relu prelu elu gelu silu mish hardswish hardsigmoid sigmoid tanh softmax abs".split(),  # noqa: SIM905
        *"batch_norm layer_norm dropout global_avg_pool global_max_pool channel_mean channel_max se cbam".split(),  # noqa: SIM905
        "group_norm: 2",
        "lrn: 5",
        "log_softmax",
        "dropout: 0",
        "dropout: {whole_maps: true}",
        "drop_path: 0.1",
        "scale: 2",
        "scale: {by: 1, learn: true}",
        "scale: {shift: 1, learn: true}",
        "conv: {out: 4, kernel: 4, padding: same}",
        "conv: {out: 4, kernel: 3, stride: 2, padding: same_tf}",
        "conv: {out: 2, kernel: 3, connections: [[0], [1, 7]]}",
        "conv_transpose: {out: 4, kernel: 2, stride: 2}",
        "max_pool: 2",
        "max_pool: {kernel: 2, stride: 1, padding: same}",
        "avg_pool: 2",
        "stochastic_pool: 2",
        "adaptive_avg_pool: 1",
        "adaptive_avg_pool: 3",
        "adaptive_max_pool: 3",
        "channel_shuffle: 2",
        "pad: 2",
        "pad: {amount: 2, mode: reflect}",
        "pad: {amount: 2, mode: replicate}",
        "pad: {amount: 2, mode: circular}",
        "upsample: 2",
        "upsample: {scale: 2, mode: bilinear}",
        "upsample: {scale: 2, mode: area}",
        "multiply: [identity, tanh, sigmoid]",
        "[slice: {stop: 2}, gelu]",
        "[flatten, linear: 40, rbf: 30]",
    ],
)
def test_what_each_op_keeps(layer):
    # The first max pool keeps nothing, since no gradient is needed before the first weights.
    graph = load_text(f"input: [1, 32, 32]\nlayers: [max_pool: 2, conv: {{out: 8, kernel: 1}}, {layer}]").graph
    measured = kept_for_backward(build_module(graph), torch.rand(3, 1, 32, 32))
    assert analyze(graph, batch=3).memory.training == pytest.approx(measured, rel=0.05)


@pytest.mark.parametrize("batch", [0, -1, 1.5, True, 2**63])
def test_a_bad_batch_size_is_refused(batch):
    with pytest.raises(ArchspecError, match="batch size"):
        analyze(load_text("input: [4]\nlayers: [relu]").graph, batch)
