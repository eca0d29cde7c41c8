"""Replays a captured CUDA graph, which launches all of a network's kernels for the price of one."""

import threading
from dataclasses import dataclass

import torch
from torch import Tensor

from archspec.inference.kernels.cudnn import timing_algorithms
from archspec.verification.agreement import Result, Runner, map_result

# Each graph holds its activations for good, so only the first few shapes get one.
_MOST_GRAPHS = 4
_WARM_UP_CALLS = 3


@dataclass(frozen=True)
class _Capture:
    graph: torch.cuda.CUDAGraph
    inputs: tuple[Tensor, ...]
    result: Result
    finished: torch.cuda.Event


class CudaGraphRunner:
    """Captures `run` on the first call with each shape. A graph has fixed addresses, so data is copied in and out."""

    def __init__(self, run: Runner) -> None:
        self.run = run
        self.captures: dict[tuple[torch.Size, ...], _Capture] = {}
        self.lock = threading.Lock()

    def __call__(self, *inputs: Tensor) -> Result:
        shapes = tuple(x.shape for x in inputs)
        with self.lock, torch.cuda.device(inputs[0].device):
            if shapes not in self.captures:
                if len(self.captures) == _MOST_GRAPHS or torch.cuda.is_current_stream_capturing():
                    return self.run(*inputs)
                self.captures[shapes] = self._capture(inputs)
            capture = self.captures[shapes]
            # The call before may have been queued on another stream, and may still need the buffers.
            capture.finished.wait()
            for fixed, x in zip(capture.inputs, inputs, strict=True):
                fixed.copy_(x)
            capture.graph.replay()
            result = map_result(torch.clone, capture.result)
            capture.finished.record()
            return result

    def _capture(self, inputs: tuple[Tensor, ...]) -> _Capture:
        fixed = tuple(x.clone() for x in inputs)
        # Warm-up runs on the side stream that capture will use, so that nothing is left to set up there.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), timing_algorithms():
            for _ in range(_WARM_UP_CALLS):
                self.run(*fixed)
        torch.cuda.current_stream().wait_stream(stream)
        # Capture registers the random generator's state, which must not become an inference tensor. Other threads,
        # such as a data loader's, may go on using the device.
        with (
            torch.inference_mode(False),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
            torch.inference_mode(),
        ):
            result = self.run(*fixed)
        return _Capture(graph, fixed, result, torch.cuda.Event())
