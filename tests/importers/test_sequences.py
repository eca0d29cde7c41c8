"""Recurrent layers, embeddings, causal forms, grid sampling and spectrograms import, and take other lengths."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision.ops import DeformConv2d

import archspec
from archspec.verification import random_batch
from tests.importers.models import Model, assert_same, assert_same_in_float32, compiled_import, conv
from tests.support import randomize


def recurrent(layer, read):
    return lambda: Model(
        lambda self, x: read(*self.rnn(x.mT if self.rnn.batch_first else x.permute(2, 0, 1))), rnn=layer()
    )


def along_rows(self, x):
    rows = x.permute(0, 2, 3, 1)
    return self.rnn(rows.flatten(0, 1))[0].unflatten(0, rows.shape[:2]).permute(0, 3, 1, 2)


def masked_by_hand(self, x):
    query, key, value = self.qkv(x.mT).chunk(3, -1)
    later = self.mask[: x.shape[2], : x.shape[2]] == 0
    return (query @ key.mT / 2).masked_fill(later, -torch.inf).softmax(-1) @ value


def masked_encoder(self, x):
    return self.layer(x.mT, nn.Transformer.generate_square_subsequent_mask(x.shape[2]))


def spatial_transformer(self, x):
    theta = self.a(x.mean((2, 3))).view(-1, 2, 3)
    return functional.grid_sample(x, functional.affine_grid(theta, x.shape, False), align_corners=False)


SIGNALS = {
    "lstm: {out: 3, bidirectional: true}": recurrent(
        lambda: nn.LSTM(4, 3, 2, batch_first=True, dropout=0.2, bidirectional=True), lambda steps, state: steps
    ),
    "gru: {out: 3, bidirectional: true, last: true}": recurrent(
        lambda: nn.GRU(4, 3, bidirectional=True), lambda steps, state: torch.cat([state[-2], state[-1]], 1)
    ),
    "lstm: {out: 3, last: true}": recurrent(lambda: nn.LSTM(4, 3, 2), lambda steps, state: state[0][-1]),
    "nonlinearity: relu": recurrent(
        lambda: nn.RNN(4, 3, nonlinearity="relu", bias=False), lambda steps, state: steps.mean(0) + state.squeeze(0)
    ),
    "slice: {start: -1, dim: 1}": recurrent(lambda: nn.GRU(4, 3, batch_first=True), lambda steps, state: steps[:, -1]),
    "kernel: 3, padding: causal, dilation: 2": lambda: Model(
        lambda self, x: self.a(functional.pad(x, (4, 0))), a=nn.Conv1d(4, 4, 3, dilation=2)
    ),
    "kernel: 3, padding: causal}": lambda: Model(lambda self, x: self.a(x)[:, :, :-2], a=nn.Conv1d(4, 4, 3, padding=2)),
    "attention: {causal: true}": lambda: Model(masked_by_hand, qkv=nn.Linear(4, 12), mask=torch.ones(64, 64).tril()),
    "heads: 2, causal: true}": lambda: Model(
        masked_encoder, layer=nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True)
    ),
    "causal: true": lambda: Model(lambda self, x: functional.scaled_dot_product_attention(*[x.mT] * 3, is_causal=True)),
}
MAPS = {
    "gru: 3": lambda: Model(along_rows, rnn=nn.GRU(4, 3, batch_first=True)),
    "grid_sample: {padding: border": lambda: Model(
        lambda self, x: functional.grid_sample(x, self.a(x).permute(0, 2, 3, 1), "bilinear", "border", True),
        a=conv(4, 2),
    ),
    "position(": lambda: Model(spatial_transformer, a=nn.Linear(4, 6)),
    "grid_sample": lambda: Model(
        lambda self, x: self.b(x, self.a(x)), a=conv(4, 18), b=DeformConv2d(4, 3, 3, padding=1)
    ),
    "sigmoid": lambda: Model(
        lambda self, x: self.b(x, self.a(x), self.c(x).sigmoid()),
        a=conv(4, 36, stride=2),
        b=DeformConv2d(4, 6, 3, 2, 1, groups=2, bias=False),
        c=conv(4, 18, stride=2),
    ),
}


@pytest.mark.parametrize("expected", [*SIGNALS, *MAPS])
def test_layers_at_any_length(expected):
    model, shape, other = (
        (SIGNALS[expected](), (4, 6), (4, 9)) if expected in SIGNALS else (MAPS[expected](), (4, 6, 8), (4, 9, 7))
    )
    network, compiled = compiled_import(model, shape)
    assert expected in network.text()
    assert_same(model, compiled, other)
    assert not network.notes


@pytest.mark.parametrize("cast", [lambda ids: ids, torch.Tensor.long])
def test_a_text_cnn_takes_ids_of_any_length(cast):
    def forward(self, ids):
        maps = [layer(self.words(cast(ids)).mT).relu() for layer in self.convs]
        return self.head(torch.cat([functional.max_pool1d(x, x.shape[2]).squeeze(2) for x in maps], 1))

    convs = nn.ModuleList(nn.Conv1d(6, 4, kernel) for kernel in (2, 3))
    model = Model(forward, words=nn.Embedding(20, 6, padding_idx=0), convs=convs, head=nn.Linear(8, 2))
    network, ids = archspec.from_module(model, torch.zeros(1, 7, dtype=torch.long)), torch.randint(20, (3, 12))
    assert "embedding: {count: 20, out: 6, padding: 0}" in network.text()
    torch.testing.assert_close(network.compile("cpu")(ids), model(ids))


@pytest.mark.parametrize("longest", [8, 50])
@pytest.mark.parametrize(
    "positions",
    [lambda self, length: self.table[:, :length], lambda self, length: self.places(torch.arange(length))],
)
def test_a_table_of_positions_is_kept_whole(positions, longest):
    parts = {"words": nn.Embedding(20, 6), "places": nn.Embedding(longest, 6), "table": torch.randn(1, longest, 6)}
    model = Model(lambda self, ids: (self.words(ids) + positions(self, ids.shape[1])).tanh().mean(1), **parts)
    compiled = archspec.from_module(model, [8]).compile("cpu")
    for length in (3, longest):
        torch.testing.assert_close(compiled(ids := torch.randint(20, (2, length))), model(ids))


@pytest.mark.parametrize("name", ["crnn", "tcn", "text_cnn", "vit_rotary"])
@pytest.mark.slow
def test_the_bundled_networks_come_back_from_their_modules(name):
    network = archspec.load(name)
    module, inputs = randomize(network.compile("cpu")).eval(), random_batch(network.graph, 2)
    imported = archspec.from_module(module, inputs[0])
    assert imported.analyze().params == network.analyze().params
    torch.testing.assert_close(imported.compile("cpu").eval()(*inputs), module(*inputs), rtol=1e-4, atol=1e-4)


def test_the_power_of_an_stft_is_a_spectrogram():
    def forward(self, x):
        spectrum = torch.stft(x.flatten(0, 1), 16, 4, window=self.window, return_complex=True)
        return self.a(spectrum.unflatten(0, x.shape[:2]).abs().pow(2).log1p())

    model = randomize(Model(forward, a=conv(2), window=torch.hann_window(16)))
    network = archspec.from_module(model, (2, 40))
    assert "spectrogram: {size: 16, hop: 4}" in network.text()
    assert "sqrt" not in network.text()
    assert_same_in_float32(model, network, (2, 53))
