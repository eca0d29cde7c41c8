"""Ids, recurrent layers, spectrograms, causal forms and positions: at other lengths, exported, and when wrong."""

import copy
import itertools
import pickle

import onnxruntime
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import archspec
from archspec.exporters.python import load_source
from archspec.graph.sizes import resized
from archspec.verification import random_batch
from tests.analysis.gradients import dependence, extents
from tests.analysis.test_memory import kept_for_backward
from tests.support import invoke, mistakes


def network(input, layers):
    return archspec.loads(f"input: {input}\nlayers: [{layers}]")


WORDS = "embedding: {count: 300, out: 4}"
MASKED = (
    f"bundle: {{words: [{WORDS}], mask: [formula: x != 0, rearrange: l -> 1 l]}}, formula: words * mask, "
    "sinusoidal_positions, transformer: {causal: true, rotary: true}, lstm: {out: 3, bidirectional: true, last: true}"
)
SOUND = (
    "spectrogram: {size: 16, mels: 4}, conv: {out: 2, kernel: 2, padding: causal}, gru: 3, "
    "rnn: {out: 2, over: 1, last: true}, formula: 'cumsum(x, 1) - flip(x, 1)'"
)
SAMPLING = "coord_conv: {out: 4, kernel: 1}, deform_conv: 4, dysample: {groups: 2}, spatial_transformer"
NETWORKS = {
    "ids": ([6], MASKED, (13,)),
    "sound": ([2, 40], SOUND, (2, 91)),
    "sampling": ([3, 6, 6], SAMPLING, (3, 9, 5)),
}


def exported(net, model, path):
    net.export(path, model)
    if path.suffix == ".pt2":
        return torch.export.load(path).module()
    if path.suffix == ".py":
        twin = load_source(path.read_text())
        twin.load_state_dict(model.state_dict())
        return twin.eval()
    session = onnxruntime.InferenceSession(path)
    return lambda x: torch.from_numpy(session.run(None, {"input": x.numpy()})[0])


QUICK = [
    ("ids", "py"),
    ("ids", "onnx"),
    ("ids", "optimize"),
    ("sound", "onnx"),
    ("sound", "pt2"),
    ("sound", "optimize"),
]
OTHERS = [pair for pair in itertools.product(NETWORKS, ["py", "onnx", "pt2", "optimize"]) if pair not in QUICK]


@pytest.mark.parametrize(
    ("case", "target"), [*QUICK, *(pytest.param(*pair, marks=pytest.mark.slow) for pair in OTHERS)]
)
def test_every_target_takes_another_length(case, target, tmp_path):
    input, layers, other = NETWORKS[case]
    net = network(input, layers)
    model = net.compile("cpu").eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.uniform_(-0.3, 0.3)
    if target == "optimize":
        run = archspec.optimize(model, random_batch(net.graph, 2))
        assert run.engine == "native"
    else:
        run = exported(net, model, tmp_path / f"net.{target}")
    [x] = random_batch(resized(net.graph, [other]), 3)
    torch.testing.assert_close(run(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("id", [300, -1, 2.5, float("nan")])
def test_a_wrong_id_names_its_sample(id):
    model = network([3], WORDS).compile("cpu").eval()
    ids = torch.tensor([[0, 1, 2], [299, 4, 5], [6, id, 8]])
    for run in (model, archspec.optimize(model, ids[:2].long())):
        with pytest.raises(ValueError, match=f"sample 2 of the batch holds the id {id}"):
            run(ids)


def test_onnx_refuses_a_negative_id(tmp_path):
    net = network([3], WORDS)
    run = exported(net, net.compile("cpu"), tmp_path / "net.onnx")
    with pytest.raises(Exception, match="out of data bounds"):
        run(torch.tensor([[0, -1, 2]]))


def test_ids_keep_their_digits_in_half_precision():
    model = network([2], WORDS).compile("cpu").eval()
    ids = torch.tensor([[257, 299]])
    fast = archspec.optimize(model, ids, engine="torch", dtype=torch.bfloat16)
    torch.testing.assert_close(fast(ids), model(ids), rtol=1e-2, atol=1e-2)
    with pytest.raises(ValueError, match="give them as integers"):
        model(ids.bfloat16())


def test_a_masked_lstm_runs_under_mixed_precision():
    model = network([6], MASKED).compile("cpu").eval()
    ids = torch.tensor([[257, 299, 1, 0, 0, 0]])
    torch.testing.assert_close(archspec.optimize(model, ids, dtype=torch.bfloat16)(ids), model(ids))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(ids)
    torch.testing.assert_close(mixed, model(ids), rtol=0, atol=0.05)


def test_the_columns_of_a_table_are_ids_and_the_image_is_not(tmp_path):
    columns = "[from: table, slice: {stop: 1}, embedding: {count: 3, out: 2}, flatten], "
    columns += "[from: table, slice: 1, embedding: {count: 9, out: 2}, flatten]"
    spec = tmp_path / "table.yaml"
    layers = f"[concat: [[from: image, global_avg_pool, flatten], {columns}], linear: 2]"
    spec.write_text(f"input: {{image: [3, 8, 8], table: [3]}}\nlayers: {layers}")
    graph = archspec.load(spec).graph
    assert (graph.id_counts, graph.id_sequences) == ({1: 3}, set())
    result = invoke("compile", spec, "-o", tmp_path / "table.onnx")
    assert result.returncode == 0, result.stderr
    inputs = onnxruntime.InferenceSession(tmp_path / "table.onnx").get_inputs()
    assert [(one.type, one.shape[1]) for one in inputs] == [("tensor(float)", 3), ("tensor(int64)", 3)]


def test_learned_positions_take_no_longer_input(tmp_path):
    net = network([8], f"add: [[{WORDS}], [formula: 'position(x, 0)', embedding: {{count: 8, out: 4}}]]")
    model, ids = net.compile("cpu").eval(), torch.arange(9)[None]
    with pytest.raises(ValueError, match=r"cannot run on 9: .* counts up to 8"):
        model(ids)
    run = exported(net, model, tmp_path / "net.onnx")
    torch.testing.assert_close(run(ids[:, :5]), model(ids[:, :5]))


def test_flattening_fixes_the_number_of_ids():
    model = network([3], f"{WORDS}, flatten, linear: 2").compile("cpu")
    with pytest.raises(ValueError, match=r"shape \[batch, 3\]"):
        model(torch.zeros(1, 4, dtype=torch.long))


@pytest.mark.parametrize(
    ("input", "layers", "words"),
    [
        ([4], f"linear: 4, {WORDS}", "values that `linear` computes"),
        ([9], "formula: 'position(x, 0) + 2', embedding: {count: 10, out: 2}", "counts up to 10"),
        ([4], "embedding: {count: 5, out: 2, padding: 5}", "an id from 0 to 4"),
        ([4, 9], "gru: {out: 2, over: 2}", "spatial axis of 4x9"),
        ([4, 9], "lstm: {hidden_size: 2}", "did you mean `out`"),
        ([4], "lstm: 2", "no spatial dimensions"),
        ([1, 100], "spectrogram: 400", "reflect can pad"),
        ([1, 100], "spectrogram: {size: 8, mels: 40}", "more than the 5 frequencies"),
        ([4, 9, 9], "grid_sample", "a map and a grid"),
        ([4, 9, 9], "bundle: [identity, relu], grid_sample", "has 2 channels"),
        ([4, 9], "max_pool: {kernel: 2, padding: causal}", "same or same_tf"),
        ([4], "formula: {weights: {w: {shape: 4, trainable: 3}}, result: x * w}", "true or false"),
    ],
)
def test_mistakes(input, layers, words):
    assert words in str(mistakes(f"input: {input}\nlayers: [{layers}]")[0])


def test_a_fixed_weight_is_stored_and_not_counted():
    net = network([4], "formula: {weights: {w: {shape: 4, trainable: false}, b: {shape: 4}}, result: x * w + b}")
    model = net.compile("cpu")
    assert (net.analyze().params, list(model.state_dict())) == (4, ["formula.b", "formula.w"])
    assert [name for name, _ in model.named_parameters()] == ["formula.b"]


def test_detach_stops_the_gradient():
    x = torch.randn(2, 4, requires_grad=True)
    network([4], "formula: x * detach(x)").compile("cpu")(x).sum().backward()
    assert torch.equal(x.grad, x)


def test_positions_count_past_what_half_precision_holds():
    model = network([1, 600], "formula: 'x + sin(position(x, 1))'").compile("cpu")
    result = model(torch.zeros(1, 1, 600, dtype=torch.bfloat16))
    assert torch.equal(result[0, 0], torch.arange(600.0).sin().bfloat16())


@pytest.mark.parametrize(
    ("layers", "field"),
    [
        ("{repeat: 2, conv: {out: 2, kernel: 3, dilation: 2, padding: causal}}", 9),
        ("spectrogram: {size: 8, hop: 3}, formula: 'sum(x, 1)', rearrange: c 1 t -> c t, avg_pool: 2", 10),
    ],
)
def test_exact_fields(layers, field):
    net = network([2, 40], layers)
    layer = net.analyze().layers[-1]
    assert (layer.receptive_field, layer.exact) == ((field,), True)
    assert tuple(extents(dependence(net.graph, layer.id))) == (field,)


@pytest.mark.parametrize(
    ("layers", "is_exact"),
    [
        ("gru: {out: 2, last: true}", True),
        ("gru: 2, slice: {stop: 1, dim: 1}", False),
        ("self_attention: {causal: true}", False),
        ("formula: 'cumsum(x, 1)'", False),
        ("formula: 'flip(x, 1)'", False),
    ],
)
def test_a_field_that_is_only_a_bound_says_so(layers, is_exact):
    layer = network([2, 40], layers).analyze().layers[-1]
    assert (layer.is_global, layer.exact) == (True, is_exact)


def test_the_field_of_a_text_cnn_is_in_words():
    layer = network([20], f"{WORDS}, conv: {{out: 2, kernel: 3}}, max_pool: 2").analyze().layers[-1]
    assert (layer.receptive_field, layer.stride, layer.exact) == ((4,), (2,), True)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="the figure is that of oneDNN's kernel")
def test_what_an_lstm_keeps_for_training():
    net = network([4, 100], "conv: {out: 32, kernel: 1}, lstm: {out: 64, bidirectional: true}")
    kept = kept_for_backward(net.compile("cpu"), torch.rand(8, 4, 100))
    assert net.analyze(batch=8).memory.training == pytest.approx(kept, rel=0.1)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.devices = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        self.devices |= {each.device.type for each in (*arguments, result) if isinstance(each, torch.Tensor)}
        assert "lift_fresh" not in str(function)
        return result


def test_a_scale_for_each_channel_takes_nothing_from_the_host():
    model = network([2, 3], "scale: {by: [0.1, 0.2], shift: [1, 2]}").compile("cpu")
    assert not model.state_dict()
    x = torch.ones(1, 2, 3, dtype=torch.float64)
    assert pickle.loads(pickle.dumps(model)).double()(x)[0, :, 0].tolist() == [1.1, 2.2]
    for device in ("cpu", "meta"):
        moved, x = copy.deepcopy(model).to(device), torch.ones(1, 2, 3, device=device)
        with Calls() as calls:
            moved(x)
        assert calls.devices == {device}
