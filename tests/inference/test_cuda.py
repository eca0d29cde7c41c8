"""The CUDA path. Without a GPU, only where its tensors are placed is checked, on fake ones."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from archspec.inference import optimize
from archspec.inference.engines import cuda_graph, native
from archspec.inference.kernels import choice
from archspec.inference.kernels.convolution import Convolution, PlainKernel
from archspec.inference.kernels.cudnn import cudnn_kernel
from archspec.inference.reading import read_program
from archspec.inference.rewrites.fold_after import fold_after
from archspec.inference.rewrites.fold_before import fold_before
from archspec.verification.agreement import relative_error
from tests.inference.cases import build

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
pytestmark = pytest.mark.filterwarnings("error:.*tuned result differs")

LAYERS = """
- scale: {by: [1, 2, 3, 4], shift: 1}
- tanh
- conv_bn: {out: 16, kernel: 3}
- add: [[conv_bn: {out: 16, kernel: 1}, conv_bn: {out: 16, kernel: 3, act: identity}], identity]
- relu
- {name: side, head: [se]}
- dense_block: {count: 2, layers: [batch_norm, relu, conv: {out: 8, kernel: 1}]}
- batch_norm
"""


def test_everything_lands_on_the_device(monkeypatch):
    """Fake tensors raise when an op mixes devices. They hold no values, so nothing is captured or compared."""
    monkeypatch.setattr(native, "CudaGraphRunner", lambda run: run)
    monkeypatch.setattr(choice, "cudnn_kernel", lambda *_: None)
    model, _ = build(LAYERS, dtype=torch.float32)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.inference_mode():
        for layer in model.modules():
            for tensors in (layer._parameters, layer._buffers):
                tensors |= {name: torch.empty_like(x, device="cuda") for name, x in tensors.items() if x is not None}
        x = torch.empty(2, 4, 9, 8, device="cuda")
        program, _ = read_program(model, (x,))
        for rewrite in (fold_after, fold_before):
            rewrite(program)
        run = native.build_native(program, (x,))
        assert {result.device.type for result in run(x).values()} == {"cuda"}
    assert {"PlainKernel", "Clamp", "Append", "MultiplyAdd"} <= {
        type(layer).__name__ for layer in run.__self__.modules()
    }


@pytest.fixture
def exact_cuda():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        model, (x,) = build(LAYERS, dtype=torch.float32)
        yield model.cuda(), x.cuda()


@needs_gpu
@pytest.mark.parametrize("engine", ["torch", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
def test_replays_are_right_and_do_not_overwrite_each_other(exact_cuda, engine, dtype, bound):
    model, x = exact_cuda
    fast = optimize(model, x, engine=engine, dtype=dtype)
    # More shapes than get a graph.
    inputs = [x, -x, *(torch.randn(size, 4, 5, size, device="cuda") for size in range(1, 7)), 2 * x]
    for result, batch in zip([fast(batch) for batch in inputs], inputs, strict=True):
        assert relative_error(result, model(batch)) < bound


@needs_gpu
def test_a_replay_runs_no_python(exact_cuda):
    calls, (_, x) = [], exact_cuda
    run = cuda_graph.CudaGraphRunner(lambda x: calls.append(1) or x + 1)
    run(x)
    calls.clear()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        assert torch.equal(run(-x), 1 - x)
    assert not calls


@needs_gpu
def test_training_still_works_afterwards(exact_cuda):
    model, x = exact_cuda
    optimize(model, x)
    model.requires_grad_().train()
    torch.nn.functional.dropout(model(x)["out"]).square().sum().backward()
    assert model.conv_bn.conv.weight.grad.any()


@needs_gpu
def test_cudnn_fuses_the_add_and_the_relu(exact_cuda):
    weight, bias, x, residual = (torch.randn(size).cuda() for size in [(8, 8, 3, 3), 8, (2, 8, 6, 6), (2, 8, 6, 6)])
    spec = Convolution(weight, bias, (1, 1), (1, 1), (1, 1), 1, torch.nn.ReLU())
    assert relative_error(cudnn_kernel(spec, x.shape)(x, residual), PlainKernel(spec)(x, residual)) < 1e-4
