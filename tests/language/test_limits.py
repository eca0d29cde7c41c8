"""Each limit is refused by name. benchmarks/limits.py times the same specs."""

import pytest

import archspec
from tests.support import mistakes


def spec(layers, more=""):
    return f"input: [1, 2, 2]\n{more}\nlayers: {layers}"


def number(expression):
    return spec(f'[scale: "{expression}"]')


def chain(first, step, length):
    return "params:\n" + "".join(f"  p{n}: {step.format(n=n, m=n - 1) if n else first}\n" for n in range(length))


EXCESSES = {
    "file": (spec("[relu]") + "\n#" + "x" * 1_000_000, "1 MB"),
    "aliases": (spec("*p19", chain("&p0 [relu]", "&p{n} [*p{m}, *p{m}, *p{m}]", 20)), "1 MB"),
    "brackets": (spec("[" * 400_000), "64 deep"),
    "groups": (spec("[" * 66 + "relu" + "]" * 66), "64 deep"),
    "aliased nesting": (spec("*p299", chain("&p0 [relu]", "&p{n} [*p{m}]", 300)), "64 deep"),
    "recursion": (spec("[again]", "blocks: {again: {layers: [again, again]}}"), "64 deep"),
    "a layer that holds itself": (spec("[$a]", "params: {a: {layers: [$a]}}"), "64 deep"),
    "a loop that holds itself": (spec("[$a]", "params: {a: {$a: {}, repeat: 1}}"), "64 deep"),
    "a call that holds itself": (spec("[$a]", "params: {a: {$a: {}}}"), "64 deep"),
    "parentheses": (number("(" * 5000 + "1" + ")" * 5000), "64 deep"),
    "operators": (number("-" * 50_000 + "1"), "64 deep"),
    "nested lists": (spec("[scale: $p99]", chain("1", "[$p{m}]", 100)), "64 deep"),
    "power": (number("9 ** 9 ** 9"), "2^63"),
    "product": (number("2 ** 62 * 2 // 4"), "2^63"),
    "literal": (number("9" * 500_000), "2^63"),
    "float": (number("1e999"), "2^63"),
    "channels": (spec("[{concat: [identity, identity], repeat: 99}]"), "2^63"),
    "range": (number("len(range(10 ** 18))"), "10,000 items"),
    "list": (spec("[" + "relu, " * 10_001 + "]"), "10,000 items"),
    "shared lists": (spec("[scale: $p29]", chain("1", "[$p{m}, $p{m}]", 30)), "10,000 items"),
    "repeat": (spec("[{identity: {}, repeat: 10 ** 18}]"), "500,000 layer visits"),
    "nodes": (spec("[{relu: {}, repeat: 100001}]"), "100,000 nodes"),
    "edges": (spec("[dense_block: {count: 2000, layers: [slice: {stop: 1}]}]"), "1,000,000 edges"),
    "formula nesting": (spec(f'[formula: "{"relu(" * 100}x{")" * 100}"]'), "64 deep"),
    "formula numbers": (spec('[formula: "x * 9 ** 9 ** 9"]'), "2^63"),
    "formula steps": (spec(f'[{{repeat: 9999, formula: "concat([{"x, " * 3000}x], 0)[0]"}}]'), "steps in expressions"),
    "nested networks": (spec("[network: {layers: " * 70 + "[relu]" + "}]" * 70), "64 deep"),
    "many networks": (spec("[" + "network: {layers: [relu]}, " * 1001 + "]"), "1,000 files"),
    "edits that double": (
        spec("[relu]", "edits: [" + "{replace: {every: relu}, with: [relu, relu]}, " * 99 + "]"),
        "64 deep",
    ),
    "steps": (spec('[{repeat: 9999, layers: [{relu: {}, when: "sum(range(9999)) < 0"}]}]'), "steps in expressions"),
}


@pytest.mark.parametrize("name", EXCESSES)
def test_refused_by_name(name):
    text, limit = EXCESSES[name]
    [mistake] = mistakes(text)
    assert "limit" in mistake.message
    assert limit in mistake.message
    assert len(str(mistake)) < 1500


def test_deep_use_below_the_limits_is_accepted():
    again = "blocks: {again: {params: {n: 60}, layers: [relu, {again: $n - 1, when: $n > 1}]}}"
    assert len(archspec.loads(spec("[again]", again)).graph.nodes) == 61
    joins = "[" + "{repeat: 1, add: [identity, [" * 60 + "relu" + "]]}" * 60 + "]"
    assert len(archspec.loads(spec(joins)).graph.nodes) == 62


def test_the_errors_of_one_check_are_bounded():
    found = mistakes(spec("[" + "rleu, " * 5000 + "]"))
    assert len(found) == 100
    assert "stops at 100" in str(found[-1])


def test_too_many_parameters_are_counted_but_not_allocated():
    network = archspec.loads("input: [100000]\nlayers: [linear: {out: 100000, bias: false}]")
    assert network.analyze().params == 10**10
    with pytest.raises(archspec.ArchspecError, match="limit of 2,000,000,000"):
        network.compile("cpu")
    assert network.compile("meta", max_parameters=None).linear.weight.numel() == 10**10
