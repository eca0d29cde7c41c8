"""Tangled networks are drawn truly and legibly. For a long run: python -m tests.diagram.test_random_networks N"""

import sys

import pytest

from archspec.diagram import render
from tests.diagram.networks import EVERY_LEVEL, OTHERS, graph_of
from tests.diagram.truth import judge
from tests.exporters.tangles import tangles

VIEWS = [(None, "down"), (None, "right"), (2, "down"), (EVERY_LEVEL, "down"), (EVERY_LEVEL, "right")]
IN_COLUMNS = ("fractal", "siamese", "wavenet", "modules")


def judge_every_view(graph):
    for view in VIEWS:
        judge(graph, *view)
    assert render(graph, "dot").startswith(b"digraph")
    assert render(graph, "html").startswith(b"<!DOCTYPE html>")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in IN_COLUMNS)) for name in OTHERS]
)
def test_other_kinds_of_network(name):
    judge_every_view(graph_of(name))


def test_random_networks():
    networks = [network for _, network in tangles(range(50), most_nodes=30)]
    assert len(networks) > 3
    for network in networks:
        judge_every_view(network.graph)


if __name__ == "__main__":
    for _, network in tangles(range(int(sys.argv[1]))):
        judge_every_view(network.graph)
