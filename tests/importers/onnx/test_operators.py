"""Each ONNX operator, in the forms of old and new opsets and of several exporters."""

import numpy
import onnx
import pytest
import torch

import archspec
from archspec.importers.onnx.operators import OPERATORS
from tests.importers.onnx.files import assert_imports, ops, runtime, spec_output, written

UNARY = "Relu Sigmoid Tanh Abs Neg Exp Sin Cos Erf Softplus Softsign Mish HardSwish Gelu LeakyRelu Elu Selu Identity"
COMPARISONS = "Less LessOrEqual Greater GreaterOrEqual"
REDUCTIONS = "ReduceMean ReduceSum ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"
TOKENS = "s = Constant<value_ints=[1, 4, -1]>() r = Reshape(x, s) t = Transpose<perm=[0, 2, 1]>(r)"
STEPS = "z = Constant<value_ints=[1, 4, -1]>() r = Reshape(x, z) t = Transpose<perm=[2, 0, 1]>(r)"
RECURRENT = [
    'LSTM<hidden_size=2, direction="bidirectional">(t, in4, own4, bias4)',
    'GRU<hidden_size=2, linear_before_reset=1, direction="reverse">(t, in3, own3)',
    'RNN<hidden_size=2, activations=["Relu"]>(t, in1, own1)',
]


def ints(**lists):
    return " ".join(f"{name} = Constant<value_ints={values}>()" for name, values in lists.items())


def floats(**values):
    return " ".join(f"{n} = Constant<value_float{'s' * isinstance(v, list)}={v}>()" for n, v in values.items())


# From `x`, of 1x4x6x6, to `y`.
FORMS = {
    21: [
        *(f"y = {op}(x)" for op in UNARY.split()),
        *(f"e = Exp(x) y = {op}(e)" for op in ("Log", "Sqrt", "Reciprocal")),
        *(f"e = Sigmoid(x) y = {op}(e, x)" for op in ("Add", "Sub", "Mul", "Pow", "Sum", "Mean", "Max", "Min")),
        *(f"{ints(a=axes)} y = {op}(x, a)" for op in REDUCTIONS.split() for axes in ([1], [2, 3])),
        f"{floats(a=2.0)} e = Exp(x) y = Div(a, e)",
        f"{floats(a=-0.5, b=0.7)} y = Clip(x, a, b)",
        f'{floats(b=0.7)} y = Clip(x, "", b)',
        'y = Gelu<approximate="tanh">(x)',
        "y = Celu<alpha=2.0>(x)",
        "y = HardSigmoid(x)",
        "y = PRelu(x, column)",
        "y = Conv<pads=[0, 1, 2, 0], strides=[2, 1]>(x, kernel, vector)",
        "y = Conv<dilations=[2, 2], group=2>(x, grouped)",
        *(f'y = Conv<auto_pad="{mode}", strides=[2, 2]>(x, kernel)' for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")),
        "y = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 1]>(x, kernel, vector)",
        'y = ConvTranspose<strides=[2, 2], auto_pad="SAME_UPPER">(x, kernel)',
        "y = ConvTranspose<strides=[2, 2], output_shape=[12, 12]>(x, kernel)",
        *(
            f"y = {op}<kernel_shape=[3, 3], strides=[2, 2], {rest}>(x)"
            for op in ("MaxPool", "AveragePool")
            for rest in ("ceil_mode=1", "pads=[0, 0, 1, 1]", "pads=[1, 0, 0, 2]", 'auto_pad="SAME_UPPER"')
        ),
        "y = AveragePool<kernel_shape=[3, 3], pads=[0, 0, 1, 1], count_include_pad=1>(x)",
        "y = GlobalAveragePool(x)",
        "y = GlobalMaxPool(x)",
        *(f'{ints(p=[0, 0, 1, 2, 0, 0, 2, 0])} y = Pad<mode="{m}">(x, p)' for m in ("reflect", "edge", "wrap")),
        f"{ints(p=[0, 1, 0, 0, 0, 2, 0, 0])} y = Pad(x, p)",
        f"{ints(p=[1, 1], a=[-1])} {floats(v=1.5)} y = Pad(x, p, v, a)",
        f'{floats(s=[1.0, 1.0, 2.0, 3.0])} y = Resize(x, "", s)',
        *(
            f'{ints(s=[1, 4, 12, 18])} y = Resize<mode="{mode}", coordinate_transformation_mode="{at}">(x, "", "", s)'
            for mode, at in [("cubic", "half_pixel"), *(("linear", at) for at in ("align_corners", "asymmetric"))]
        ),
        "e = Exp(vector) y = BatchNormalization(x, vector, other, other, e)",
        "y = InstanceNormalization(x, vector, other)",
        "y = GroupNormalization<num_groups=2>(x, vector, other)",
        "y = LayerNormalization(x, row)",
        "y = LpNormalization<axis=1>(x)",
        "y = LRN<size=3, alpha=0.5>(x)",
        "y = Softmax(x)",
        "y = LogSoftmax<axis=1>(x)",
        "f = Flatten(x) y = Gemm<alpha=2.0, beta=0.5>(f, dense, vector)",
        f"{TOKENS} y = MatMul(t, square)",
        f"{TOKENS} y = MatMul(r, t)",
        'y = Einsum<equation="nchw,dc->ndhw">(x, square)',
        f"{ints(a=[2, 3])} g = GlobalAveragePool(x) s = Squeeze(g, a) u = Unsqueeze(s, a) y = Mul(x, u)",
        "g = GlobalMaxPool(x) s = Shape(x) e = Expand(g, s) y = Concat<axis=1>(x, e)",
        f"{ints(a=[1, 2, 1, 1])} y = Tile(x, a)",
        "a, b = Split<axis=1, num_outputs=2>(x) y = Concat<axis=-1>(b, a)",
        f"{ints(a=[1, 0], b=[99, -1], c=[2, 1], d=[2, 1])} y = Slice(x, a, b, c, d)",
        f"{ints(a=[0, 2, 1, 3])} y = Gather<axis=1>(x, a)",
        f"{ints(a=[2, 1, 0])} y = Gather<axis=1>(x, a)",
        f"{ints(a=[-1], b=[-99], c=[1])} y = Slice(x, a, b, c, a)",
        "a = Constant<value_int=-1>() y = Gather<axis=2>(x, a)",
        *(f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)' for mode in ("DCR", "CRD")),
        "y = SpaceToDepth<blocksize=2>(x)",
        "f = Floor(x) c = Ceil(x) y = Mul(f, c)",
        *(f"f = Floor(x) t = Sigmoid(x) m = {op}(f, row) y = Where(m, x, t)" for op in COMPARISONS.split()),
        f"{floats(a=0.0)} f = Floor(x) e = Equal(f, a) n = Not(e) c = Cast<to=1>(n) y = Mul(c, x)",
        f"{floats(a=0.0, b=1.0)} g = Greater(x, a) l = Less(x, b) m = And(g, l) y = Where(m, a, x)",
        f"{floats(a=1.0, b=0.0)} g = Greater(x, a) l = Less(x, b) m = Or(g, l) y = Where(m, x, b)",
        *(f"a = Constant<value_int=2>() y = CumSum<{form}>(x, a)" for form in ("reverse=0", "reverse=1, exclusive=1")),
        f"{ints(a=[-1, -2], b=[-99, 0], c=[3, 2], d=[-1, -2])} y = Slice(x, a, b, c, d)",
        "y = Trilu<upper=0>(x)",
        *(
            f"{ints(a=[0], b=[2], c=[1])} s = Slice(x, a, b, c) g = Transpose<perm=[0, 2, 3, 1]>(s) "
            f"y = GridSample<{form}>(x, g)"
            for form in ("align_corners=1", 'mode="cubic", padding_mode="border"')
        ),
        f"""{ints(s=[1, 2, 3], z=[1, 4, 6, 6])} f = Flatten(x) m = MatMul(f, theta) t = Reshape(m, s)
            g = AffineGrid(t, z) y = GridSample(x, g)""",
        *(f"{STEPS} s = {layer} y = Transpose<perm=[2, 1, 3, 0]>(s)" for layer in RECURRENT),
        f"{STEPS} s, h = GRU<hidden_size=2, linear_before_reset=1>(t, in3, own3) y = Transpose<perm=[1, 0, 2]>(h)",
        "y = LayerNormalization<axis=2>(x, row, row)",
        "y = LayerNormalization<axis=1>(x, column, column)",
        "y = LayerNormalization(x, single)",
        "d = Dropout(x) c = Cast<to=1>(d) l = CastLike(c, x) y = Relu(l)",
    ],
    23: ["y = RMSNormalization(x, row)", f"{TOKENS} y = Attention<q_num_heads=2, kv_num_heads=2>(t, t, t)"],
    18: ["y = GroupNormalization<num_groups=2>(x, pair, pair)"],
    9: [
        "y = Clip<min=0.0, max=6.0>(x)",
        "y = Softmax(x)",
        "y = Pad<pads=[0, 0, 1, 1, 0, 0, 1, 1]>(x)",
        "y = Slice<starts=[1], ends=[3], axes=[1]>(x)",
        "y = ReduceMean<axes=[2, 3], keepdims=0>(x)",
        "a, b = Split<axis=1, split=[1, 3]>(x) y = Mul(a, b)",
        "y = ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]>(x)",
    ],
    7: [f'y = Upsample<mode="{mode}", scales=[1.0, 1.0, 2.0, 2.0]>(x)' for mode in ("nearest", "linear")],
}
WEIGHTS = {"kernel": (4, 4, 3, 3), "grouped": (4, 2, 3, 3), "vector": (4,), "other": (4,), "column": (4, 1, 1)}
WEIGHTS |= {"row": (6,), "dense": (144, 4), "square": (4, 4), "theta": (144, 6), "single": (1,), "pair": (2,)}
WEIGHTS |= {"in4": (2, 8, 4), "own4": (2, 8, 2), "bias4": (2, 16), "in3": (1, 6, 4), "own3": (1, 6, 2)}
WEIGHTS |= {"in1": (1, 2, 4), "own1": (1, 2, 2)}


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [(opset, nodes) for opset, forms in FORMS.items() if opset <= onnx.defs.onnx_opset_version() for nodes in forms],
)
def test_form(tmp_path, opset, nodes):
    weights = {name: shape for name, shape in WEIGHTS.items() if f" {name}" in nodes or f"({name}" in nodes}
    text = f"(float[1, 4, 6, 6] x) => (y) {{ {nodes} }}"
    assert_imports(written(tmp_path / "a.onnx", text, opset, **weights))


def test_every_operator_has_a_form():
    used = " ".join(nodes for forms in FORMS.values() for nodes in forms)
    missing = {op for op in OPERATORS if f"= {op}(" not in used and f"= {op}<" not in used}
    for_several_nodes = {"Linear", "Resample", "Swish", "TanhGelu", "TorchHardSigmoid", "Embedding", "Spectrogram"}
    assert missing == for_several_nodes


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("s = Sigmoid(x) y = Mul(x, s)", ["silu"]),
        (f'{floats(a=50.0)} s = Sigmoid(x) m = Mul(x, s) y = Clip(m, "", a)', ["formula"]),
        ("s = Softplus(x) t = Tanh(s) y = Mul(t, x)", ["mish"]),
        (f"{floats(a=0.0, b=3.0, c=6.0)} d = Add(x, b) e = Clip(d, a, c) f = Mul(x, e) y = Div(f, c)", ["hardswish"]),
        ("c = Conv(x, kernel) y = Add(c, column)", ["conv"]),
        ("c = ConvTranspose(x, kernel) y = Add(column, c)", ["conv_transpose"]),
        ("c = Conv(x, kernel) a = Add(c, column) y = Mul(a, c)", ["conv", "scale", "multiply"]),
        (f"{ints(p=[0, 0, 0, 0, 0, 0, 1, 1])} z = Pad(x, p) y = Conv<strides=[2, 2]>(z, kernel)", ["conv"]),
        ("f = Flatten(x) m = MatMul(f, dense) y = Add(m, vector)", ["flatten", "linear"]),
    ],
)
def test_a_layer_that_was_written_as_several_nodes_is_one_again(tmp_path, nodes, expected):
    path = written(tmp_path / "a.onnx", f"(float[1, 4, 6, 6] x) => (y) {{ {nodes} }}", **WEIGHTS)
    assert ops(assert_imports(path)) == expected


def test_an_inputs_means_are_written_as_they_were_typed(tmp_path):
    text = "(float[1, 3, 6, 6] x) => (y) { s = Sub(x, mean) y = Conv(s, w) }"
    mean = numpy.array([0.485, 0.456, 0.406], "f").reshape(3, 1, 1)
    assert (
        "[-0.485, -0.456, -0.406]"
        in assert_imports(written(tmp_path / "a.onnx", text, mean=mean, w=(2, 3, 1, 1))).text()
    )


@pytest.mark.parametrize("opset", [1, 6])
def test_opsets_that_onnx_runtime_no_longer_runs(tmp_path, opset):
    text = """(float[1, 4, 6, 6] x) => (float[1, 4, 2, 2] y) {{
        c = Conv<kernel_shape=[3, 3]>(x, kernel) a = Add{}(c, {}) r = Relu(a)
        y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r) }}"""
    kernel, bias = (numpy.random.default_rng(0).normal(size=size).astype("f") for size in ((4, 4, 3, 3), 4))
    old = written(tmp_path / "old.onnx", text.format("<broadcast=1, axis=1>", "bias"), opset, kernel=kernel, bias=bias)
    new = written(tmp_path / "new.onnx", text.format("", "bias"), kernel=kernel, bias=bias.reshape(4, 1, 1))
    x = torch.randn(2, 4, 6, 6)
    torch.testing.assert_close(spec_output(archspec.import_model(old), x), runtime(new, x), rtol=1e-4, atol=1e-4)
