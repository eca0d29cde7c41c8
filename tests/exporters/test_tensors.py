"""Formulas, rearrangements, attention and bundles in each export, at the spec's size and at another."""

import onnx
import pytest
import torch

import archspec
from archspec.exporters.onnx import onnx_model, open_session
from archspec.exporters.python import load_source, python_source
from archspec.ops import OPS
from archspec.ops.formula.terms import ELEMENTWISE
from archspec.ops.registry import load_plugin
from archspec.verification import random_copy
from tests.exporters.twins import assert_clean, assert_twin

FORMULAS = [
    *(f"{name}(abs(x) + 0.5) + {name}(2)" for name, count in ELEMENTWISE.items() if count == 1),
    *(f"x * {name}(x, {axes})" for name in ("sum", "var", "max", "min", "softmax", "count") for axes in (0, "space")),
    "-(x - 1) ** 2 / (2 - -x ** 2 * -1) ** -2 - (x - (x - 3)) + 2 ** x + (-2) ** 2",
    "(x ** 2) ** 2 + mean(x, [0, 2]) ** 2 + x[0] ** 2 - -x",
    "minimum(x, 1) + maximum(0, x) + maximum(x, x[1]) + clamp(x, -1, 1) + clamp(x, 0, abs(x[0]))",
    "x / sqrt(count(x, space)) + minimum(count(x, 1), 9)",
    "concat([x[:, ::2, ::2], x[1:3, 1::2, 1::2]], channels)[-1]",
    'einsum("c h w, d h w -> c d", x, x + 1)',
    'einsum("chan row col, chan row col -> row col", x, mean(x, space))',
    'einsum("c h w ->", x)',
    " + ".join(f"sigmoid(x * {number}) * tanh(x - {number})" for number in range(8)),
]
LAYERS = [
    *(f"formula: '{text}'" for text in FORMULAS),
    """formula: {weights: {gamma: {shape: [$channels], init: 0}, beta: {shape: [$channels], init: he}},
        let: {input: 'sqrt(sum(x ** 2, space))'}, result: 'gamma * x * input / mean(input, channels) + beta'}""",
    """formula: {weights: {w: {shape: [5, $channels]}}, result: 'einsum("d c, c h w -> d h w", w, x)'}""",
    """layers: [rearrange: c h w -> c (h w),
        formula: {weights: {token: {shape: [$channels]}}, result: 'concat([token, x], 1)'}, attention: 2]""",
    """layers: [bundle: {map: identity, sum: [global_avg_pool, flatten]}, formula: map * (1 + sum)]""",
    "rearrange: {pattern: (c p q) h w -> c (h p) (w q), sizes: {p: 2, q: 3}}",
    "rearrange: {pattern: c (h p) (w q) -> (c p q) h w, sizes: {p: 2, q: 2}}",
    "rearrange: c h w -> c w 1 h",
    "rearrange: c ... -> (...) c",
    "layers: [rearrange: c h w -> c (h w), layer_norm, rearrange: {pattern: c (h w) -> c h w, like: input}]",
    """layers: [rearrange: {pattern: c (h p) (w q) -> c h p w q, sizes: {p: 2, q: 2}}, attention: {over: [2, 4]},
        batch_norm, layer_norm, group_norm: 2, global_max_pool]""",
    "attention: {heads: 2, scale: 0.3, dropout: 0.1}",
    "attention: {over: 1}",
    *(
        f"layers: [pad: {{amount: [[1, 2], [3, 0]]}}, crop: {{like: input, {fields}}}]"
        for fields in ("keep: first", "keep: last", "dim: -1", "keep: center")
    ),
    "layers: [bundle: [identity, max_pool: 2, [max_pool: 2, conv: {out: 4, kernel: 1}]], attention: 2]",
    *(
        f"conv: {{out: 2, kernel: 3, stride: 2, padding: {padding}, padding_mode: {mode}, standardize: true}}"
        for mode in ("zeros", "reflect", "replicate", "circular")
        for padding in (1, "same_tf")
    ),
]
EXCHANGE = """
input: [3, 16, 16]
blocks:
  exchange:
    layers:
      - bundle:
          for: {to: range(len($channels))}
          layers:
            - add:
                for: {source: range(len($in_channels))}
                layers:
                  - pick: $source
                  - {conv_bn: {out: "$in_channels[$to]", kernel: 1, act: identity}, when: $source > $to}
                  - {upsample: 2 ** ($source - $to), when: $source > $to}
                  - {conv_bn: {out: "$in_channels[$to]", kernel: 3, stride: 2}, repeat: "max(0, $to - $source)"}
            - relu
layers:
  - bundle:
      for: {width: [2, 3, 4], down: [2, 4, 8]}
      layers: [conv_bn: {out: $width, kernel: 3, stride: $down}]
  - {exchange: {}, repeat: 3}
"""


@pytest.fixture(scope="module")
def network():
    heads = ", ".join(f"{{name: h{number}, head: {{layers: [{layer}]}}}}" for number, layer in enumerate(LAYERS))
    return archspec.loads(f"input: [6, 4, 6]\nlayers: [{heads}, tanh]")


def test_python(network, tmp_path):
    (tmp_path / "a.py").write_text(assert_twin(network))
    assert_clean(tmp_path, formatted=False)  # ruff breaks some long formulas at other places.


def test_onnx_and_python_at_two_sizes(network):
    model = random_copy(network.graph, network.compile("cpu"))
    proto, twin = onnx_model(network.graph, model.state_dict()), load_source(python_source(network.graph))
    onnx.checker.check_model(proto, full_check=True)
    twin.load_state_dict(model.state_dict())
    fixed = open_session(onnx_model(network.graph, model.state_dict(), dynamic=False))
    for run, size in ((fixed, (4, 6)), (open_session(proto), (10, 8)), (twin.eval(), (10, 8))):
        x = torch.randn(3, 6, *size)
        with torch.no_grad():
            actual, expected = run(x), model(x)
        for number, layer in enumerate(LAYERS):
            torch.testing.assert_close(actual[f"h{number}"], expected[f"h{number}"], rtol=1e-4, atol=1e-4, msg=layer)


def test_a_formula_is_a_line_of_torch():
    text = python_source(
        archspec.loads("input: [2, 4]\nlayers: [formula: 'x * tanh(softplus(x)) - max(x, space)']").graph
    )
    assert "return x * torch.tanh(functional.softplus(x)) - x.amax(-1, keepdim=True)" in text


@pytest.mark.parametrize("suffix", [".py", ".onnx", ".pt2"])
@pytest.mark.parametrize(
    "text", [EXCHANGE, "input: [3]\nlayers: [bundle: {only: [linear: 2]}]"], ids=["exchange", "one"]
)
def test_bundles(tmp_path, text, suffix):
    agreement = archspec.loads(text).export(tmp_path / f"a{suffix}").agreement
    assert agreement.error < 1e-5 and not agreement.doubt


def test_python_refuses_a_size_that_the_spec_would():
    layers = "[add: [conv: {out: 2, kernel: 1, stride: 2}, max_pool: 2], add: [relu, [from: input, avg_pool: 2]]]"
    twin = load_source(python_source(archspec.loads(f"input: [2, 8, 8]\nlayers: {layers}").graph))
    with pytest.raises(ValueError, match=r"cannot add \[1, 2, 2, 2\] and \[1, 2, 1, 1\]"):
        twin(torch.randn(1, 2, 3, 3))


PLUGIN = """
import archspec
from torch import nn


@archspec.op("exported_gate")
class Gate(nn.Module):
    def __init__(self, in_channels: int, kernel: int = 3) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, 1, kernel, padding="same")

    def forward(self, x):
        return x * self.conv(x).sigmoid()
"""


def test_an_op_written_in_python(tmp_path):
    (tmp_path / "gates.py").write_text(
        PLUGIN.replace("import archspec", "from archspec.backend import plugins as archspec")
    )
    load_plugin(tmp_path / "gates.py")
    try:
        network = archspec.loads(
            "input: [2, 5, 5]\nlayers: [exported_gate: 5, conv: {out: 3, kernel: 1}, exported_gate]"
        )
    finally:
        del OPS["exported_gate"]
    for suffix in (".py", ".pt2"):
        assert not network.export(tmp_path / f"a{suffix}").agreement.doubt
    assert "gates.Gate(in_channels=2, kernel=5)" in (tmp_path / "a.py").read_text()
    layer = next(node.op.layer for node in network.graph.nodes if node.op.key == "exported_gate")
    layer.forward = lambda self, x: x + torch.ones(len(x), 1, 1, 1)
    with pytest.raises(archspec.ArchspecError, match="the op `exported_gate` fixes the batch size"):
        network.export(tmp_path / "a.pt2")
    with pytest.raises(archspec.ArchspecError, match="`exported_gate`, which has no ONNX form"):
        network.export(tmp_path / "a.onnx")
