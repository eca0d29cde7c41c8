"""Plain PyTorch models of the bundled networks for signals, text and rotary positions, as people write them by hand."""

import torch
from timm.layers import apply_rot_embed
from torch import nn
from torch.nn import functional


class Crnn(nn.Module):
    def __init__(self):
        super().__init__()
        layers = []
        for inputs, outputs in [(12, 32), (32, 64), (64, 128)]:
            layers += [nn.Conv1d(inputs, outputs, 7, 2, 3, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]
        self.features = nn.Sequential(*layers)
        self.gru = nn.GRU(128, 64, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(128, 5))

    def forward(self, x):
        _, state = self.gru(self.features(x).transpose(1, 2))
        return self.head(torch.cat([state[0], state[1]], 1))


class Temporal(nn.Module):
    def __init__(self, inputs, dilation):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv1d(width, 25, 7, dilation=dilation) for width in (inputs, 25))
        self.dropout = nn.Dropout(0.05)
        self.shortcut = nn.Conv1d(inputs, 25, 1) if inputs != 25 else nn.Identity()
        self.past = 6 * dilation

    def forward(self, x):
        y = x
        for conv in self.convs:
            y = self.dropout(conv(functional.pad(y, (self.past, 0))).relu())
        return (y + self.shortcut(x)).relu()


class Tcn(nn.Module):
    def __init__(self):
        super().__init__()
        self.levels = nn.Sequential(*(Temporal(25 if level else 1, 2**level) for level in range(8)))
        self.classifier = nn.Linear(25, 10)

    def forward(self, x):
        return self.classifier(self.levels(x)[:, :, -1])


class TextCnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20000, 300, padding_idx=0)
        self.convs = nn.ModuleList(nn.Conv1d(300, 100, kernel) for kernel in (3, 4, 5))
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(300, 2))

    def forward(self, ids):
        words = self.embedding(ids).transpose(1, 2)
        return self.head(torch.cat([conv(words).relu().max(2).values for conv in self.convs], 1))


def rotate(x, angles):
    """Neighbouring channels as complex numbers, turned by `angles`."""
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)


def rotate_as_timm(x, angles):
    angles = angles.repeat_interleave(2, -1)
    return apply_rot_embed(x, angles.sin(), angles.cos())


def axial_angles(sizes, width, base, dtype):
    """Tokens x pairs, with the first axis's pairs first."""
    pairs = width // 2 // len(sizes)
    frequencies = base ** -(torch.arange(pairs, dtype=dtype) / pairs)
    places = torch.meshgrid([torch.arange(size, dtype=dtype) for size in sizes], indexing="ij")
    return torch.cat([place.flatten()[:, None] * frequencies for place in places], 1)


class RotaryLayer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm, self.qkv = nn.LayerNorm(width, 1e-6), nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width, 1e-6), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x, turn):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(turn(q), turn(k), v)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class RotaryVit(nn.Module):
    def __init__(self, rotate=rotate_as_timm):
        super().__init__()
        self.rotate = rotate
        self.patches = nn.Conv2d(3, 192, 16, 16)
        self.layers = nn.ModuleList(RotaryLayer(192, 3) for _ in range(12))
        self.norm, self.classifier = nn.LayerNorm(192, 1e-6), nn.Linear(192, 1000)

    def forward(self, images):
        patches = self.patches(images)
        angles = axial_angles(patches.shape[2:], 64, 100, images.dtype)
        x = patches.flatten(2).transpose(1, 2)
        for layer in self.layers:
            x = layer(x, lambda heads: self.rotate(heads, angles))
        return self.classifier(self.norm(x).mean(1))


MODELS = {"crnn": Crnn, "tcn": Tcn, "text_cnn": TextCnn, "vit_rotary": RotaryVit}
