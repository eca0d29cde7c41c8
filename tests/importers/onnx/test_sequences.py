"""Recurrent layers, ids, spectrograms and positions, from our own files and from torch's, at any length."""

import warnings

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import archspec
from archspec.exporters.onnx import onnx_model
from tests.importers.models import Model
from tests.importers.onnx.files import by_torch, ops, spec_output, written
from tests.support import randomize

ANY_LENGTH = {"dynamic_axes": {"x": {0: "batch", 2: "length"}}}
# The input, the layers, and the ops or words that the imported spec must have again.
OURS = {
    "lstm": ((3, 9), "lstm: {out: 4, bidirectional: true}", "lstm"),
    "last": ((3, 9), "gru: {out: 4, bidirectional: true, last: true}, linear: 2", "last: true"),
    "rnn": ((3, 5, 6), "rnn: {out: 4, over: 1, bias: false}", "rnn"),
    "embedding": ((7,), "embedding: {count: 11, out: 4}, conv: {out: 2, kernel: 3}", "embedding"),
    "spectrogram": ((2, 64), "spectrogram: {size: 16, hop: 4}", "spectrogram: {size: 16, hop: 4}"),
    "mels": ((1, 64), "spectrogram: {size: 32, hop: 8, mels: 5, rate: 22050}", "rate: 22050"),
    "causal_conv": ((3, 9), "conv: {out: 2, kernel: 3, dilation: 2, padding: causal}", "padding: causal"),
    "causal_attention": ((4, 9), "self_attention: {heads: 2, causal: true}", "causal: true"),
    "positions": ((4, 9), "formula: 'x + sin(position(x, 1) / 3)'", "position("),
    "sinusoids": ((4, 9), "sinusoidal_positions", "position("),
    "coordinates": ((2, 5, 6), "coord_conv: {out: 2, kernel: 1}", "position("),
    "masks": ((4, 9), "formula: 'where(x > 0, cumsum(x, 1), flip(x, 1)) * (x != 1)'", "where("),
    "deformable": ((2, 5, 6), "deform_conv: {out: 2, kernel: 3}", "grid_sample"),
    "transformer": ((2, 5, 6), "spatial_transformer", "grid_sample"),
}


def assert_agrees(network, model, shape, count=None):
    """At the size that was imported, and at a larger one."""
    for size in (shape, (*shape[:-1], shape[-1] + 7)):
        x = torch.randint(count, (3, *size)) if count else torch.randn(3, *size)
        with torch.no_grad():
            torch.testing.assert_close(spec_output(network, x), model(x), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", OURS)
def test_our_own_export_without_its_metadata(tmp_path, name):
    shape, layers, expected = OURS[name]
    network = archspec.loads(f"input: {list(shape)}\nlayers: [{layers}]")
    model = randomize(network.compile("cpu")).eval()
    onnx.save(onnx_model(network.graph, model.state_dict()), tmp_path / "a.onnx")
    again = archspec.import_model(tmp_path / "a.onnx", shape)
    assert expected in again.text()
    assert again.analyze().params == network.analyze().params
    assert_agrees(again, model, shape, network.graph.id_counts.get(0))


def test_our_own_export_gives_back_the_weights_that_it_reordered_or_reshaped(tmp_path):
    layers = """embedding: {count: 9, out: 3}, formula: {weights: {gain: {shape: [3]}}, result: x * gain},
        lstm: {out: 4, bidirectional: true}, gru: {out: 2, last: true}"""
    network = archspec.loads(f"input: [5]\nlayers: [{layers}]")
    model = network.compile("cpu")
    network.export(tmp_path / "a.onnx", model)
    again = archspec.import_model(tmp_path / "a.onnx")
    assert again.text() == network.text()
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)


def last_step(self, x):
    return self.rnn(self.conv(x).transpose(1, 2))[0][:, -1]


def final_states(self, x):
    return torch.cat(list(self.rnn(self.conv(x).permute(2, 0, 1))[1]), 1)


def power(self, x):
    parts = torch.stft(x[:, 0], 16, 4, window=torch.hann_window(16), return_complex=False)
    return parts.pow(2).sum(-1)


def sinusoids(self, x):
    return x + torch.sin(torch.arange(x.shape[2]) * torch.tensor([[1.0], [0.3], [0.1]]))


def causal(self, x):
    tokens = x.transpose(1, 2)[:, None]
    return functional.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)[:, 0].transpose(1, 2)


TORCHS = {
    "lstm": lambda: Model(last_step, conv=nn.Conv1d(3, 4, 3), rnn=nn.LSTM(4, 5, 2, batch_first=True)),
    "gru": lambda: Model(final_states, conv=nn.Conv1d(3, 4, 3), rnn=nn.GRU(4, 5, bidirectional=True)),
    "spectrogram": lambda: Model(power),
    "formula": lambda: Model(sinusoids),
    "attention": lambda: Model(causal),
}


@pytest.mark.filterwarnings("ignore:stft with return_complex")
@pytest.mark.parametrize("key", TORCHS)
def test_torchs_export(tmp_path, key):
    model = TORCHS[key]()
    network = archspec.import_model(by_torch(tmp_path / "a.onnx", model, (3, 20), **ANY_LENGTH), (3, 20))
    assert key in ops(network)
    assert_agrees(network, model, (3, 20))


def test_torchs_export_of_a_text_cnn(tmp_path):
    model = Model(
        lambda self, ids: self.conv(self.words(ids).transpose(1, 2) * (ids != 0)[:, None]).amax(2),
        words=nn.Embedding(11, 4),
        conv=nn.Conv1d(4, 2, 3),
    )
    options = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "length"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.randint(11, (1, 6)),), tmp_path / "a.onnx", **options)
    assert_agrees(archspec.import_model(tmp_path / "a.onnx", (6,)), model, (6,), count=11)


def test_a_learned_table_of_positions_stays_trained(tmp_path):
    model = Model(lambda self, x: x + self.places(torch.arange(x.shape[2])).T, places=nn.Embedding(6, 3))
    network = archspec.import_model(by_torch(tmp_path / "a.onnx", model, (3, 6), **ANY_LENGTH), (3, 6))
    assert network.analyze().params == 18


def test_the_dilations_of_a_tcn_become_one_list(tmp_path):
    network = archspec.load("tcn", input=(1, 20))
    onnx.save(onnx_model(network.graph, network.compile("cpu").state_dict()), tmp_path / "a.onnx")
    assert "4, 8, 16, 32, 64, 128]" in archspec.load(tmp_path / "a.onnx", input=(1, 20)).outline.text()


def test_a_sequence_of_any_length_with_its_features_last(tmp_path):
    model = Model(lambda self, x: self.rnn(x)[0], rnn=nn.LSTM(3, 4, batch_first=True))
    path = by_torch(tmp_path / "a.onnx", model, (6, 3), dynamic_axes={"x": {0: "batch", 1: "length"}})
    network = archspec.import_model(path, (3, 6))
    assert ops(network) == ["lstm"] and "channels last" in network.notes[0]
    assert_agrees(network, lambda x: model(x.transpose(1, 2)).transpose(1, 2), (3, 6))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("GRU<hidden_size=2>(t, w, r)", "resets before its linear layer"),
        ('GRU<hidden_size=2, linear_before_reset=1>(t, w, r, "", "", h)', "initial state other than zeros"),
        ('GRU<hidden_size=2, activations=["Relu", "Tanh"]>(t, w, r)', "with the activations Relu, Tanh"),
    ],
)
def test_recurrent_layers_that_torch_lacks_are_refused(tmp_path, node, message):
    nodes = f"t = Transpose<perm=[2, 0, 1]>(x) s = {node} y = Transpose<perm=[2, 1, 3, 0]>(s)"
    text = f"(float[1, 4, 5] x) => (y) {{ {nodes} }}"
    with pytest.raises(archspec.ArchspecError, match=f"the GRU node `s` .*{message}"):
        archspec.import_model(written(tmp_path / "a.onnx", text, w=(1, 6, 4), r=(1, 6, 2), h=(1, 1, 2)))
