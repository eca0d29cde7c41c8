"""Replays a captured CUDA graph, which launches all of a network's kernels for the price of one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from archspec.verification import Result, Runner, map_result, uses_tf32

# Each graph holds its activations for good, so only the first few shapes get one.
_MOST_GRAPHS = 5
_WARM_UP_CALLS = 3
_capturing = threading.Lock()  # torch allows one capture at a time in a process.


@dataclass(frozen=True)
class _Capture:
    graph: torch.cuda.CUDAGraph
    inputs: tuple[Tensor, ...]
    result: Result
    finished: torch.cuda.Event


class CudaGraphRunner:
    """Captures `run` on the first call with each shape. A graph has fixed addresses, so data is copied in and out.

    A graph keeps the kernels that it was captured with, so it serves only the TF32 setting that the runner was made
    under. A call under the other one, as in the check of `optimize`, runs layer by layer.
    """

    def __init__(self, run: Runner, device: torch.device) -> None:
        self.run = run
        self.device = device
        self.uses_tf32 = uses_tf32(device)
        self.captures: dict[tuple[object, ...], _Capture | None] = {}
        self.lock = threading.Lock()

    def __call__(self, *inputs: Tensor) -> Result:
        if uses_tf32(self.device) != self.uses_tf32:
            return self.run(*inputs)
        shapes = tuple((x.shape, x.dtype) for x in inputs)
        with self.lock, torch.cuda.device(self.device):
            if shapes not in self.captures:
                if len(self.captures) == _MOST_GRAPHS or torch.cuda.is_current_stream_capturing():
                    return self.run(*inputs)
                try:
                    with _capturing:
                        self.captures[shapes] = self._capture(inputs)
                except RuntimeError:
                    # A layer waits for the device, or memory is short. A real fault comes again below.
                    self.captures[shapes] = None
            if (capture := self.captures[shapes]) is None:
                return self.run(*inputs)
            # The call before may have been queued on another stream, and may still need the buffers.
            capture.finished.wait()
            for fixed, x in zip(capture.inputs, inputs, strict=True):
                fixed.copy_(x)
            capture.graph.replay()
            result = map_result(torch.clone, capture.result)
            capture.finished.record()
            return result

    def _capture(self, inputs: tuple[Tensor, ...]) -> _Capture:
        with torch.inference_mode(False):  # Later calls write to them, in any mode.
            fixed = tuple(x.clone() for x in inputs)
        # Warm-up runs on the side stream that capture will use, so that nothing is left to set up there.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), _timing_algorithms():
            for _ in range(_WARM_UP_CALLS):
                self.run(*fixed)
        torch.cuda.current_stream().wait_stream(stream)
        # Other threads, such as a data loader's, may go on using the device.
        with (
            torch.inference_mode(False),
            _spare_generator_state(),
            torch.cuda.stream(stream),  # A capture that fails does not restore the caller's stream itself.
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            result = self.run(*fixed)
        return _Capture(graph, fixed, result, torch.cuda.Event())


@contextmanager
def _spare_generator_state() -> Iterator[None]:
    """Lets a capture mark a copy of the random generator's state as capturing, in place of the caller's.

    In torch 2.11 a capture that fails never takes the mark off, and every later dropout would raise.
    """
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    callers = generator.graphsafe_get_state()
    generator.graphsafe_set_state(generator.clone_state())
    try:
        yield
    finally:
        generator.graphsafe_set_state(callers)


@contextmanager
def _timing_algorithms() -> Iterator[None]:
    """Makes cuDNN time its algorithms for each new convolution. torch remembers the best one afterwards."""
    backend = torch.backends.cudnn
    before = backend.benchmark
    backend.benchmark = before or not (backend.deterministic or torch.are_deterministic_algorithms_enabled())
    try:
        yield
    finally:
        backend.benchmark = before
