"""The CUDA path. Without a GPU, only where its tensors are placed is checked, on fake ones."""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from archspec.inference import optimize
from archspec.inference.engines import cuda_graph, in_torch
from archspec.inference.program import Program, program_of
from archspec.inference.rewrites import rewritten
from archspec.verification import full_precision, relative_error
from tests.inference.cases import build

pytestmark = pytest.mark.filterwarnings("error:.*tuned result differs")

LAYERS = """
- scale: {by: [1, 2, 3, 4], shift: 1}
- formula: minimum(tanh(x), 1 / sqrt(count(x, space)))
- conv_bn: {out: 16, kernel: 3}
- add: [[conv_bn: {out: 16, kernel: 1}, conv_bn: {out: 16, kernel: 3, act: identity}], identity]
- relu
- {name: side, head: [se]}
- dense_block: {count: 2, layers: [batch_norm, relu, conv: {out: 8, kernel: 1}]}
- batch_norm
"""


class NoCopiesFromTheCpu(TorchFunctionMode):
    """A CUDA graph cannot capture them."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        assert func.__name__ != "new_tensor" and not (func.__name__ == "to" and args[0].device != result.device)
        return result


def test_everything_lands_on_the_device(monkeypatch):
    """Fake tensors raise when an op mixes devices. They hold no values, so nothing is captured or compared."""
    monkeypatch.setattr(in_torch, "CudaGraphRunner", lambda run, device: run)
    program = program_of(build(LAYERS)[0])
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        weights = [{name: torch.empty_like(x, device="cuda") for name, x in each.items()} for each in program.weights]
        x = torch.empty(2, 4, 9, 8, device="cuda")
        run = in_torch.build_torch(rewritten(Program(program.graph, weights, {})), (x,))
        with NoCopiesFromTheCpu():
            results = run(x)
        assert {result.device.type for result in results.values()} == {"cuda"}


class Generator:
    """CUDA's generator as in torch 2.11, whose state is an object that a capture marks."""

    def __init__(self):
        self.state = {"capturing": False}

    def graphsafe_get_state(self):
        return self.state

    def graphsafe_set_state(self, state):
        self.state = state

    def clone_state(self):
        return dict(self.state)


@pytest.fixture
def mock_cuda(monkeypatch):
    """The parts of torch.cuda that a capture uses. `graphs` counts the captures that began."""
    cuda = mock.MagicMock(default_generators=[Generator()], graphs=0)
    cuda.current_device.return_value = 0
    cuda.is_current_stream_capturing.side_effect = lambda: cuda.default_generators[0].state["capturing"]

    @contextmanager
    def capturing(*_, **__):
        cuda.graphs += 1
        state = cuda.default_generators[0].state
        state["capturing"] = True
        yield
        state["capturing"] = False  # A failure skips this, as it does in torch.

    cuda.graph = capturing
    monkeypatch.setattr(cuda_graph, "torch", mock.Mock(wraps=torch, cuda=cuda, backends=torch.backends))
    return cuda


def test_a_failed_capture_leaves_the_generator_usable(mock_cuda):
    def waits_for_the_device(x):
        if mock_cuda.is_current_stream_capturing():
            raise RuntimeError("operation not permitted when stream is capturing")
        return x + 1

    before = mock_cuda.default_generators[0].state
    run = cuda_graph.CudaGraphRunner(waits_for_the_device, torch.device("cuda"))
    assert run(torch.zeros(1)) == 1 and mock_cuda.graphs == 1
    assert mock_cuda.default_generators[0].state is before and not before["capturing"]


def test_a_check_without_tf32_captures_no_graph(mock_cuda):
    run = cuda_graph.CudaGraphRunner(lambda x: x + 1, torch.device("cuda"))
    with full_precision(torch.device("cuda")):
        assert run(torch.zeros(1)) == 1
    assert mock_cuda.graphs == 0
    run(torch.zeros(1)), run(torch.zeros(1))
    assert mock_cuda.graphs == 1


@pytest.fixture
def exact_cuda():
    with full_precision(torch.device("cuda")):
        model, (x,) = build(LAYERS, dtype=torch.float32)
        yield model.cuda(), x.cuda()


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["torch", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
def test_replays_are_right_and_do_not_overwrite_each_other(exact_cuda, engine, dtype, bound):
    model, x = exact_cuda
    fast = optimize(model, x, engine=engine, dtype=dtype)
    # More shapes than get a graph.
    inputs = [x, -x, *(torch.randn(size, 4, 5, size, device="cuda") for size in range(1, 7)), 2 * x]
    for result, batch in zip([fast(batch) for batch in inputs], inputs, strict=True):
        assert relative_error(result, model(batch)) < bound


@pytest.mark.gpu
def test_a_replay_runs_no_python(exact_cuda):
    calls, (_, x) = [], exact_cuda
    run = cuda_graph.CudaGraphRunner(lambda x: calls.append(1) or x + 1, x.device)
    run(x)
    calls.clear()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        assert torch.equal(run(-x), 1 - x)
    assert not calls


@pytest.mark.gpu
def test_training_still_works_afterwards(exact_cuda):
    model, x = exact_cuda
    optimize(model, x)
    model.requires_grad_().train()
    torch.nn.functional.dropout(model(x)["out"]).square().sum().backward()
    assert model.conv_bn.conv.weight.grad.any()


@pytest.mark.gpu
def test_a_hook_fires_on_every_call(exact_cuda):
    calls, (model, x) = [], exact_cuda
    model.tanh.register_forward_hook(lambda *_: calls.append(1))
    fast = optimize(model, x)
    calls.clear()
    fast(x), fast(x)
    assert len(calls) == 2


@pytest.mark.gpu
def test_what_cannot_be_captured_runs_as_it_is(exact_cuda):
    _, x = exact_cuda
    run = cuda_graph.CudaGraphRunner(lambda x: x * x.max().item(), x.device)
    for each in (x, 2 * x):
        torch.testing.assert_close(run(each), each * each.max())
    assert torch.nn.functional.dropout(x).any()
