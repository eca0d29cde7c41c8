"""Files as they come: their layouts, sizes, types and storage, and those that are damaged or cannot be said."""

import numpy
import onnx
import pytest
import torch

import archspec
from archspec.importers.onnx.checks import SpecCheck
from archspec.importers.onnx.interface import find_interface
from archspec.importers.onnx.loader import load_proto
from archspec.importers.onnx.reader import read_model
from archspec.importers.onnx.runtime import RuntimeSession
from tests.importers.onnx.files import assert_imports, ops, runtime, spec_output, written
from tests.support import invoke

PLAIN = "(float[N, 3, 8, 8] x) => (float[N, 4, 6, 6] y) { c = Conv(x, w) y = Relu(c) }"
KERNEL = (4, 3, 3, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def refusal(path, input=None):
    with pytest.raises(archspec.ArchspecError) as caught:
        archspec.import_model(path, input)
    assert str(caught.value).startswith(f"cannot import {path}: ") and "\n" not in str(caught.value)
    return str(caught.value)


def edited(path, change):
    model = onnx.load(path, load_external_data=False)
    change(model)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("shape", "nodes", "weights", "expected"),
    [
        (
            [8, 6, 3],
            "t = Transpose<perm=[0, 3, 1, 2]>(x) c = Conv(t, w) b = Transpose<perm=[0, 2, 3, 1]>(c) y = Softmax(b)",
            {},
            ["conv", "softmax"],
        ),
        (
            [8, 6, 3],
            """g = ReduceMax<axes=[1, 2]>(x) s = Div(x, g) t = Transpose<perm=[0, 3, 1, 2]>(s) c = Conv(t, w)
            b = Transpose<perm=[0, 2, 3, 1]>(c) y = MatMul(b, dense)""",
            {"dense": (4, 5)},
            ["formula", "conv", "conv"],
        ),
        (
            [8, 6, 1],
            """s = Constant<value_ints=[-1, 1, 8, 6]>() t = Reshape(x, s) c = Conv(t, w)
            b = Transpose<perm=[0, 2, 3, 1]>(c) f = Flatten(b) y = MatMul(f, dense)""",
            {"w": (4, 1, 3, 3), "dense": (96, 5)},
            ["conv", "rearrange", "linear"],
        ),
        (
            [9, 3],
            """a = Constant<value_ints=[1]>() u = Unsqueeze(x, a) t = Transpose<perm=[0, 3, 1, 2]>(u) c = Conv(t, w)
            g = GlobalAveragePool(c) y = Flatten(g)""",
            {"w": (4, 3, 1, 3)},
            ["rearrange", "conv", "global_avg_pool", "flatten"],
        ),
    ],
)
def test_channels_last(path, shape, nodes, weights, expected):
    written(path, f"(float[N, {str(shape)[1:]} x) => (y) {{ {nodes} }}", **{"w": KERNEL} | weights)
    network, x = archspec.import_model(path), torch.randn(3, *shape)
    assert ops(network) == expected
    assert "channels last" in network.notes[0]
    torch.testing.assert_close(spec_output(network, x.movedim(-1, 1)), runtime(path, x).movedim(-1, 1))


def test_pixels_as_bytes(path):
    nodes = "t = Transpose<perm=[0, 3, 1, 2]>(x) f = Cast<to=1>(t) c = Conv(f, w) y = Flatten(c)"
    written(path, f"(uint8[1, 5, 5, 3] x) => (y) {{ {nodes} }}", w=KERNEL)
    x = torch.randint(256, (2, 5, 5, 3), dtype=torch.uint8)
    actual = spec_output(archspec.import_model(path), x.movedim(-1, 1).float())
    torch.testing.assert_close(actual, runtime(path, x), rtol=1e-4, atol=1e-2)


def test_half_precision(path):
    written(path, PLAIN.replace("float", "float16"), w=numpy.random.default_rng(0).normal(size=KERNEL).astype("f2"))
    x = torch.randn(2, 3, 8, 8).half()
    actual = spec_output(archspec.import_model(path), x.float())
    torch.testing.assert_close(actual, runtime(path, x), rtol=1e-2, atol=1e-2)


def test_a_gelu_whose_constants_are_in_half_precision(path):
    nodes = "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"
    numbers = {name: numpy.array(value, "f2") for name, value in {"root": 2**0.5, "one": 1, "half": 0.5}.items()}
    network = archspec.import_model(written(path, f"(float16[N, 8] x) => (y) {{ {nodes} }}", **numbers))
    assert ops(network) == ["gelu"] and "tanh" not in network.text()


@pytest.mark.parametrize("batch", [1, 2, 3, 4])
def test_a_batch_size_that_is_written_into_the_shapes_is_not_kept(path, batch):
    nodes = f"""c = Conv(x, w) g = GlobalMaxPool(c) z = Constant<value_ints=[{batch}, 4, 6, 6]>() e = Expand(g, z)
        a = Add(c, e) s = Constant<value_ints=[{batch}, 2, 2, 36]>() r = Reshape(a, s)
        t = Transpose<perm=[0, 2, 1, 3]>(r) f = Constant<value_ints=[{batch}, -1]>() y = Reshape(t, f)"""
    written(path, f"(float[{batch}, 3, 8, 8] x) => (y) {{ {nodes} }}", w=KERNEL)
    x = torch.randn(12, 3, 8, 8)
    torch.testing.assert_close(spec_output(archspec.import_model(path), x), runtime(path, x))


@pytest.mark.parametrize("batch", [1, 2])
def test_torchs_form_of_as_strided(path, batch):
    nodes = "g = GlobalAveragePool(x) s = Constant<value_ints=[-1]>() f = Reshape(g, s) y = Gather(f, table)"
    text, table = f"(float[{batch}, 3, 4, 4] x) => (y) {{ {nodes} }}", numpy.arange(3 * batch).reshape(-1, 3, 1, 1)
    assert ops(assert_imports(written(path, text, table=table))) == ["global_avg_pool"]
    assert "with a table of indexes" in refusal(written(path, text, table=table[:, ::-1]))


def test_an_open_batch_size_that_only_one_sample_fits(path):
    nodes = "s = Constant<value_ints=[1, 12]>() f = Reshape(x, s) y = MatMul(f, w)"
    assert_imports(written(path, f"(float[N, 3, 2, 2] x) => (y) {{ {nodes} }}", w=(12, 5)))


def test_open_sizes_stay_open(path):
    nodes = """c = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w) a = Shape<end=2>(c) b = Shape<start=2>(x)
        s = Concat<axis=0>(a, b) y = Resize<mode="linear">(c, "", "", s)"""
    written(path, f"(float[N, 3, H, W] x) => (y) {{ {nodes} }}", w=KERNEL)
    assert not assert_imports(path, (3, 8, 8), sizes=[(9, 12), (5, 21)]).notes
    text = "(float[N, 3, H, W] x) => (y) { y = Conv<strides=[9, 9]>(x, w) }"
    assert "leaves sizes open, so 3x224x224 was taken" in archspec.import_model(written(path, text, w=KERNEL)).notes[0]


def test_a_size_that_the_spec_cannot_follow_is_refused_by_the_spec(path):
    """At twice the size, ONNX's default rounding picks the positions that torch does. At other sizes it does not."""
    nodes = """c = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w) a = Shape<end=2>(c) b = Shape<start=2>(x)
        s = Concat<axis=0>(a, b) y = Resize(c, "", "", s)"""
    network = assert_imports(written(path, f"(float[N, 3, H, W] x) => (y) {{ {nodes} }}", w=KERNEL), (3, 8, 8))
    assert "and the spec does not: the Resize node" in network.notes[0]
    with pytest.raises((ValueError, RuntimeError)):
        spec_output(network, torch.randn(1, 3, 13, 15))


def test_several_inputs_and_outputs(path):
    ports = "(float[N, 3, 8, 8] left, float[N, 4] style, int64[1] unused) => (scores, features)"
    nodes = "features = Conv(left, w) g = GlobalAveragePool(features) f = Flatten(g) scores = Mul(f, style)"
    network = archspec.import_model(written(path, f"{ports} {{ {nodes} }}", w=KERNEL))
    left, style = torch.randn(1, 3, 8, 8), torch.randn(1, 4)
    actual = network.compile("cpu")(left, style)
    assert list(actual) == ["out", "features"]
    expected = runtime(path, left, style=style.numpy(), unused=numpy.zeros(1, numpy.int64))
    torch.testing.assert_close(actual["out"], expected)


def test_outputs_of_one_shape_keep_their_names(path):
    text = "(float[N, 4] x) => (late, early, mid) { early = Relu(x) mid = Tanh(early) late = Neg(mid) }"
    x = torch.randn(2, 4)
    actual = archspec.import_model(written(path, text)).compile("cpu")(x)
    torch.testing.assert_close(actual, {"out": -x.relu().tanh(), "early": x.relu(), "mid": x.relu().tanh()})


def test_the_check_sees_outputs_that_have_changed_places(path):
    model = read_model(load_proto(written(path, "(float[N, 4] x) => (a, b) { a = Relu(x) b = Tanh(x) }")), path)
    session = RuntimeSession(model, find_interface(model, None))
    for head, main, holds in (("tanh", "relu", True), ("relu", "tanh", False)):
        graph = archspec.loads(f"input: [4]\nlayers: [{{name: b, head: {{layers: [{head}]}}}}, {main}]").graph
        assert SpecCheck(session, torch.float32, graph, {}).at([(4,)]).holds == holds


ANCHORS = numpy.stack(numpy.meshgrid(numpy.arange(6) + 0.5, numpy.arange(6) + 0.5) * 2).astype("f")
NOISE = numpy.random.default_rng(0).normal(size=(4, 6, 6)).astype("f")


@pytest.mark.parametrize(
    ("table", "as_node", "trained"),
    [(ANCHORS, False, 0), (NOISE, True, 0), (numpy.cos(ANCHORS - 0.5), False, 0), (NOISE, False, 144)],
)
def test_fixed_tables_are_not_trained(path, table, as_node, trained):
    def to_node(model):
        tensor = model.graph.initializer.pop()
        model.graph.node.append(onnx.helper.make_node("Constant", [], ["table"], value=tensor))

    written(path, "(float[N, 3, 8, 8] x) => (y) { c = Conv(x, w) y = Add(c, table) }", w=KERNEL, table=table)
    network = assert_imports(edited(path, to_node) if as_node else path)
    assert sum(weight.numel() for weight in network.compile("cpu").parameters()) == 108 + trained


def test_filters_of_round_numbers_that_give_one_channel_are_fixed(path):
    bins = numpy.arange(16, dtype="f").reshape(1, 16, 1, 1)
    network = assert_imports(written(path, "(float[N, 16, 4, 5] x) => (y) { y = Conv(x, w) }", w=bins))
    assert not list(network.compile("cpu").parameters())


@pytest.mark.parametrize("type", [onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT16])
def test_a_cast_to_half_precision_and_back(path, type):
    nodes = f"c = Conv(x, w) h = Cast<to={type}>(c) f = Cast<to=1>(h) y = Relu(f)"
    network = archspec.import_model(written(path, f"(float[N, 3, 8, 8] x) => (y) {{ {nodes} }}", w=KERNEL))
    x = torch.randn(2, 3, 8, 8)
    assert ops(network) == ["conv", "relu"]
    torch.testing.assert_close(spec_output(network, x), runtime(path, x), rtol=1e-2, atol=1e-2)


def test_an_output_in_bfloat16(path):
    text = "(float[N, 3] x) => (bfloat16[N, 3] y) { r = Relu(x) y = Cast<to=16>(r) }"
    assert ops(archspec.import_model(written(path, text))) == ["relu"]


def test_a_weight_that_two_nodes_read_is_one_layer(path):
    text = "(float[N, 4, 8, 8] x) => (y) { a = Conv(x, w) r = Relu(a) y = Conv(r, w) }"
    assert assert_imports(written(path, text, w=(4, 4, 3, 3))).analyze().params == 144


def test_nodes_out_of_order(path):
    assert_imports(written(path, "(float[N, 3, 8, 8] x) => (y) { y = Relu(c) c = Conv(x, w) }", w=KERNEL))


def with_external_weights(path, location="weights.bin"):
    path.parent.mkdir(exist_ok=True)
    onnx.save(
        onnx.load(written(path, PLAIN, w=KERNEL)),
        path,
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    return edited(path, lambda model: setattr(model.graph.initializer[0].external_data[0], "value", location))


def test_external_weights_are_found_from_any_folder(tmp_path, monkeypatch):
    with_external_weights(tmp_path / "modèle 1" / "a.ONNX")
    monkeypatch.chdir(tmp_path)
    assert_imports("modèle 1/a.ONNX")


@pytest.mark.parametrize("location", ["../weights.bin", "{outside}", "link.bin"])
def test_weights_outside_the_folder_are_refused(tmp_path, location):
    outside = tmp_path / "weights.bin"
    path = with_external_weights(tmp_path / "inner" / "a.onnx", location.format(outside=outside))
    (path.parent / "weights.bin").rename(outside)
    (path.parent / "link.bin").symlink_to(outside)
    assert "outside its own folder" in refusal(path)


def test_external_weights_that_are_missing_or_cut_short(path):
    weights = with_external_weights(path).with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:99])
    assert "its weights cannot be read" in refusal(path)
    weights.unlink()
    assert "`weights.bin`, which is missing" in refusal(path)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:200], lambda data: b"<html>" + data])
def test_a_damaged_file(path, damage):
    path.write_bytes(damage(written(path, PLAIN, w=KERNEL).read_bytes()))
    assert "not an ONNX model, or is cut short or damaged" in refusal(path)


def test_damage_anywhere_gives_an_error_or_the_files_function(path):
    nodes = """c = Conv<pads=[1, 1, 1, 1]>(x, w) a = LeakyRelu<alpha=0.1>(c) p = MaxPool<kernel_shape=[2, 2]>(a)
        s = Constant<value_ints=[1, -1]>() f = Reshape(p, s) y = Gemm<transB=1>(f, dense)"""
    data = written(path, f"(float[1, 1, 2, 2] x) => (y) {{ {nodes} }}", w=(1, 1, 3, 3), dense=(2, 1)).read_bytes()
    generator, refused = numpy.random.default_rng(0), 0
    for place in range(0, len(data), 2):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << generator.integers(8)]) + data[place + 1 :])
        try:
            network = archspec.import_model(path)
        except archspec.ArchspecError:
            refused += 1
        else:
            x = torch.randn(2, *network.graph.inputs[0].shape)
            expected = runtime(path, x)
            slack = 1e-4 * expected.abs().max()
            assert not ((spec_output(network, x) - expected).abs() > slack).any(), place
    assert refused > len(data) / 5


@pytest.mark.parametrize(
    ("ports", "nodes", "message"),
    [
        ("float[N, 3, 8, 8]", "y = mine.Warp(x)", "the mine.Warp node `y` is of a kind that a spec cannot express"),
        ("float[N, 3, 8, 8]", "f = Hardmax(x) y = NonZero(f)", "the Hardmax node `f` .* nor can it say NonZero"),
        ("float[N, 3, 8, 8]", "y = Conv(x, gone)", "the Conv node `y` reads `gone`, which nothing gives"),
        ("float[N, 3, 8, 8]", "a = Add(x, y) y = Relu(a)", "reads its own result"),
        ("float[N, 5, 8, 8]", "y = Conv(x, w)", r"the Conv node `y` cannot run on \[1, 5, 8, 8\] and \[4, 3, 3, 3\]"),
        ("float[N, 3, 8, 8]", "y = Conv(x, x)", "whose input 2 is not a constant"),
        ("float[N, 3, 8, 8]", "p, y = MaxPool<kernel_shape=[2, 2]>(x)", "the MaxPool node `p`"),
        (
            "float[N, 3, 8]",
            "k = Constant<value_ints=[0, 0, 0, 0, 0, 99]>() v = Constant<value_float=2.0>() y = Pad(x, k, v)",
            "the Pad node `y` needs ",
        ),
        ("float[N, 3, 8, 8]", "y = MaxPool(x)", "damaged at the MaxPool node `y`: .*kernel_shape"),
        ("float[N, 3, 8, 8]", "y = Relu(w)", "does not depend on any input"),
        ("float[N, 3, 8, 8]", "r = RandomNormalLike(x) y = Add(x, r)", "RandomNormalLike"),
        ("float[N, 3, 8, 8]", "r = RandomNormal<shape=[1]>() y = Add(x, r)", "RandomNormal"),
        ("float[N, 3, 8, 8]", "y = Softmax<axis=0>(x)", "the Softmax node `y` .*samples"),
        ("float[N, 3, 8, 8]", "m = ReduceMean<axes=[0]>(x) y = Sub(x, m)", "the ReduceMean node `m` .*samples"),
        ("float[N, C, H, W]", "y = Relu(x)", "takes samples of anyxanyxany; give one with `input=`"),
        ("float[N, 3, 20000, 20000]", "y = Conv(x, w)", "too many to check"),
        ("float[N, 3, H, W]", "s = Constant<value_ints=[1, 12]>() y = Reshape(x, s)", "3x224x224 was taken; `input=`"),
        ("int64[N, 8]", "y = Cast<to=1>(x)", "`x` holds int64 values"),
        ("float[N, 3, 8, 8]", "y = Flatten<axis=0>(x)", "the Flatten node `y` .*all the samples"),
        ("float[2, 3, 8, 8]", "y = Flatten<axis=0>(x)", "the Flatten node `y` .*all the samples"),
        (
            "float[N, 3, 8, 8]",
            "s = Constant<value_ints=[1, -1]>() f = Reshape(x, s) y = Relu(f)",
            "the Reshape node `f` does not keep the samples",
        ),
        ("float[N, 3, 8, 8]", "y = Cast<to=7>(x)", "the Cast node `y` is one to int64"),
        (
            "float[N, 3, 8, 8]",
            "s = Constant<value_ints=[999999, 999999]>() c = ConstantOfShape(s) y = Add(x, c)",
            "makes more than the limit",
        ),
        (
            "float[N, 3, 8, 8]",
            """c = Constant<value=bool {1}>()
            y = If<then_branch=a () => (z) { z = Relu(x) }, else_branch=b () => (z) { z = Neg(x) }>(c)""",
            "the If node `y` decides what runs",
        ),
        (
            "float[N, 3, 8, 8]",
            's = Constant<value_floats=[1.0, 1.0, 1.5, 1.5]>() y = Resize<nearest_mode="ceil">(x, "", s)',
            "the Resize node `y` has a form of its own",
        ),
    ],
)
def test_refusals_name_the_node(path, ports, nodes, message):
    with pytest.raises(archspec.ArchspecError, match=message):
        archspec.import_model(written(path, f"({ports} x) => (y) {{ {nodes} }}", w=KERNEL))


def test_an_input_of_another_shape_than_the_files(path):
    assert "takes samples of 3x8x8 (channels first, without the batch)" in refusal(
        written(path, PLAIN, w=KERNEL), (8, 8, 3)
    )


def test_the_command_writes_a_spec_and_weights_or_nothing(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    path.write_text("version https://git-lfs.github.com/spec/v1")
    done = invoke("import", path, "-o", "spec.yaml", "--weights", "w.safetensors")
    assert (done.returncode, list(path.parent.iterdir())) == (1, [path])
    done = invoke("import", written(path, PLAIN, w=KERNEL), "-o", "spec.yaml", "--weights", "w.safetensors")
    assert (done.returncode, done.stderr) == (0, "")
    x = torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(archspec.load("spec.yaml").compile("cpu", weights="w.safetensors")(x), runtime(path, x))


def test_training_starts_from_the_files_weights(path, tmp_path):
    nodes = "c = Conv(x, w) g = GlobalAveragePool(c) f = Flatten(g) y = MatMul(f, dense)"
    network = archspec.load(written(path, f"(float[N, 3, 8, 8] x) => (y) {{ {nodes} }}", w=KERNEL, dense=(4, 2)))
    data = torch.utils.data.TensorDataset(torch.randn(20, 3, 8, 8), torch.arange(20) % 2)
    model = network.train(data, tmp_path / "run", epochs=1, lr=1e-9, device="cpu", workers=0)
    torch.testing.assert_close(model.module.state_dict(), network.state_dict())


def test_commands_take_a_file_in_the_place_of_a_spec(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    written(path, PLAIN.replace("8, 8", "H, W").replace("6, 6", "A, B"), w=KERNEL)
    assert "4x14x30" in invoke("analyze", path, "--input", "3x16x32").stdout
    assert invoke("draw", path).stdout == "wrote build/model.svg\n"
    assert "108" in invoke("compare", path, "lenet5", "--csv").stdout
    done = invoke("compile", path, "--input", "3,8,8", "-o", "again.onnx", "--device", "cpu")
    assert (done.returncode, done.stderr) == (0, "")
    x = torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(runtime("again.onnx", x), runtime(path, x))
    (path.parent / "silu.yaml").write_text("edits: [{replace: {every: relu}, with: silu}]")
    assert ops(archspec.load(path, patches=["silu.yaml"])) == ["conv", "silu"]
    assert invoke("draw", "missing.onnx").stderr.startswith("error: cannot import missing.onnx: cannot read it")
