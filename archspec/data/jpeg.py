"""The quick way to a JPEG's pixels, for random crops and mosaics of photos that do not fit in memory."""

import math
from pathlib import Path

import torch
from torch import Tensor

from archspec.data.catalogue import Catalogue
from archspec.data.decoding import LARGE
from archspec.data.photos import UPRIGHT
from archspec.diagnostics import require


def read_plain_jpeg(catalogue: Catalogue, row: int) -> Tensor | None:
    """Decode straight into a tensor whose channels come last in memory, which torch resizes quickest.

    Give None unless the catalogue knows it as an upright RGB JPEG of ordinary size that needs no colour profile.
    """
    paths, facts = catalogue.source.paths, catalogue.facts[row]
    if not paths or catalogue.shape[0] != 3:
        return None
    if not facts["is_plain_jpeg"] or facts["orientation"] != UPRIGHT or math.prod(catalogue.sizes[row]) > LARGE:
        return None
    codecs = require("imagecodecs", "train")  # It has Pillow's libjpeg-turbo, and spares the copy out of Pillow.
    try:
        pixels = codecs.jpeg8_decode(Path(paths[row]).read_bytes(), outcolorspace="RGB")
    except (OSError, RuntimeError, ValueError):  # It has changed since. The usual way says what is wrong with it.
        return None
    return torch.from_numpy(pixels).permute(2, 0, 1)
