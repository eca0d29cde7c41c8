"""Lets `torch.export` record a recurrent layer as one call, for any length.

To find the shape of a result, torch runs the layer step by step, which takes a tenth of a second for each step and
fixes their number. So an op that only knows its shapes stands in while torch traces, and the real one is put back.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _fake_results(
    input: Tensor, state: Tensor | Sequence[Tensor], weights: Sequence[Tensor], *options: Any
) -> tuple[Tensor, ...]:
    """Every step, with the steps first in memory, and then the final states. Our layers take the batch first."""
    states = [state] if isinstance(state, Tensor) else state
    directions, batch, width = states[0].shape
    steps = input.new_empty(input.shape[1], batch, directions * width).transpose(0, 1)
    return steps, *map(torch.empty_like, states)


def _stand_in(name: str) -> Any:
    state, results = ("Tensor[]", "Tensor, Tensor, Tensor") if name == "lstm" else ("Tensor", "Tensor, Tensor")
    options = "bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool batch_first"
    torch.library.define(f"archspec::{name}", f"(Tensor input, {state} hx, Tensor[] params, {options}) -> ({results})")
    torch.library.register_fake(f"archspec::{name}", _fake_results)
    return getattr(torch.ops.archspec, name).default


_STAND_INS = {name: _stand_in(name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}
_BY_FUNCTION = {getattr(torch, name): op for name, op in _STAND_INS.items()}
_REAL = {op: getattr(torch.ops.aten, name).input for name, op in _STAND_INS.items()}


class StandIns(TorchFunctionMode):
    """While it is active, a call of torch's recurrent functions with the batch first goes to their stand-ins."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in _BY_FUNCTION and _is_one_layer(*args):
            return _BY_FUNCTION[func](*args)
        return func(*args, **(kwargs or {}))


def _is_one_layer(*arguments: Any) -> bool:
    """As ours are. An op in Python may hold a stack, or take packed sequences."""
    _, _, weights, _, layers, _, _, is_bidirectional, is_batch_first = arguments
    if not isinstance(weights, list) or layers != 1 or not is_batch_first:
        return False
    return len(weights) // (2 if is_bidirectional else 1) in (2, 4)  # A projection is one more.


def restore_calls(program: torch.export.ExportedProgram) -> None:
    for node in program.graph.nodes:
        if node.op == "call_function" and node.target in _REAL:
            node.target = _REAL[node.target]
    program.graph_module.recompile()
