"""Runs a batch a few samples at a time, so that activations stay in the cache and in memory that is mapped already.

    f(cat(x, y))  =  cat(f(x), f(y))      along the batch, as no layer mixes samples in eval mode

The graph is cut into stages where a single tensor is live. Later stages have smaller activations and larger weights, so
they take more samples at a time. Refused if the model holds a layer that archspec does not know.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, fx

from archspec.inference.program import Program, is_known, shape_of
from archspec.verification.agreement import Result, Runner

# Values in the largest activation of one slice, per thread.
_VALUES_PER_THREAD = 450_000


@dataclass(frozen=True)
class Stage:
    """A stretch of the graph, and how many samples it takes at a time if each has `values` values."""

    program: Program
    samples: int
    values: int


def plan_stages(program: Program, batch: int) -> list[Stage]:
    nodes = program.nodes
    values = [math.prod(shape_of(node)) for node in nodes]
    if not all(map(is_known, nodes)):
        return [Stage(program, 2**62, values[0])]
    largest = values[:]
    for index in reversed(range(len(nodes) - 1)):
        largest[index] = max(largest[index], largest[index + 1])
    samples = [2 ** int(math.log2(max(1, _VALUES_PER_THREAD * torch.get_num_threads() / size))) for size in largest]

    starts = [0]
    for index in _bottlenecks(nodes):
        if samples[starts[-1]] < min(samples[index], batch):
            starts.append(index)
    ends = [*starts[1:], len(nodes) - 1]
    return [
        Stage(_stretch(nodes[start : end + 1]), samples[start], values[start])
        for start, end in zip(starts, ends, strict=True)
    ]


def _bottlenecks(nodes: list[fx.Node]) -> list[int]:
    """The positions of the computed tensors that are all that the rest of the graph reads."""
    position = {node: index for index, node in enumerate(nodes)}
    found, furthest = [], 0
    for index, node in enumerate(nodes[:-2]):
        if furthest <= index and node.op != "placeholder" and shape_of(node):
            found.append(index)
        furthest = max(furthest, *(position[reader] for reader in node.users), 0)
    return found


def _stretch(nodes: list[fx.Node]) -> Program:
    """The program from the first node's result to the last node's."""
    graph = fx.Graph()
    copies = {nodes[0]: graph.node_copy(nodes[0]) if nodes[0].op == "placeholder" else graph.placeholder("x")}
    copies[nodes[0]].meta["shape"] = shape_of(nodes[0])
    for node in nodes[1:]:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    if nodes[-1].op != "output":
        graph.output(copies[nodes[-1]])
    return Program(graph)


class SlicedRunner:
    def __init__(self, stages: list[Stage]) -> None:
        self.stages = [(stage.program.module().forward, stage.samples * stage.values) for stage in stages]

    def __call__(self, *inputs: Tensor) -> Result:
        (first, budget), *rest = self.stages
        result = _in_slices(first, inputs, budget)
        for run, budget in rest:
            assert isinstance(result, Tensor)
            result = _in_slices(run, (result,), budget)
        return result


def _in_slices(run: Runner, inputs: tuple[Tensor, ...], budget: int) -> Result:
    batch, *shape = inputs[0].shape
    samples = max(1, budget // max(1, math.prod(shape)))
    if batch <= samples or any(len(x) != batch for x in inputs):
        return run(*inputs)
    return join_results([run(*part) for part in zip(*(x.split(samples) for x in inputs), strict=True)])


def join_results(results: list[Result]) -> Result:
    """The result for a batch, from those for its slices."""
    if isinstance(results[0], dict):
        return {name: torch.cat([result[name] for result in results]) for name in results[0]}  # type: ignore[index]
    return torch.cat(results)  # type: ignore[arg-type]
