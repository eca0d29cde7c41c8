"""Runs the specs in the YAML files beside this one.

A case gives a whole `spec`, or just `layers` (and `more` keys) for an input of 4x8x8, with the layers on line 2.
It says:

- `expect`: keys of `analyze --json`; `last`: keys of its last layer; `paths`: all its layers' paths
- `graph`: the graph's text form; `same_as`: layers that give the same ops and wiring
- `places`: how many each edit reached
- `error`: the `line` to blame and texts that the one message `mentions`; `lines`: the lines of several errors
"""

from pathlib import Path

import pytest
import yaml

import archspec
from tests.graph.text import graph_text
from tests.support import mistakes

CASES = [
    case
    for path in sorted(Path(__file__).parent.glob("*.yaml"))
    for case in yaml.load(path.read_bytes(), yaml.CSafeLoader)
]


def text_of(case):
    return case.get("spec") or f"input: [4, 8, 8]\nlayers: {case['layers']}\n{case.get('more', '')}"


def structure(graph):
    return [(node.op, node.inputs, node.shares) for node in graph.nodes], graph.outputs


def cases(*keys):
    return pytest.mark.parametrize(
        "case", [case for case in CASES if case.keys() & keys], ids=lambda case: case["name"]
    )


@cases("expect", "last", "paths", "graph", "same_as", "places")
def test_accepted(case):
    network = archspec.loads(text_of(case))
    result = yaml.safe_load(yaml.safe_dump(network.analyze().to_dict()))
    assert {key: result[key] for key in case.get("expect", ())} == case.get("expect", {})
    assert {key: result["layers"][-1][key] for key in case.get("last", ())} == case.get("last", {})
    if "paths" in case:
        assert [layer["path"] for layer in result["layers"]] == case["paths"].split()
    if "graph" in case:
        assert graph_text(network.graph) == case["graph"]
    if "same_as" in case:
        assert structure(network.graph) == structure(archspec.loads(text_of({"layers": case["same_as"]})).graph)
    if "places" in case:
        assert [edit.places for edit in network.expansion.edits] == case["places"]
    # The resolved spec is what weights and runs store, so it must mean exactly the same.
    assert graph_text(archspec.loads(network.text()).graph) == graph_text(network.graph)


@cases("error")
def test_refused(case):
    found = mistakes(text_of(case))
    assert [mistake.position.line for mistake in found] == [case["error"].get("line", 2)], "\n".join(map(str, found))
    [mistake] = found
    said = "\n".join([mistake.message, mistake.hint or "", mistake.path or "", *mistake.notes])
    assert [text for text in case["error"]["mentions"] if text not in said] == [], str(mistake)


@cases("lines")
def test_independent_mistakes_are_reported_together(case):
    found = mistakes(text_of(case))
    assert [mistake.position.line for mistake in found] == case["lines"], "\n".join(map(str, found))
