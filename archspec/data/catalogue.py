"""What reading each sample of an input once has found: its digest, size and range, and from those, the encoding."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy
from PIL import Image

from archspec.data.arrays import ANY, Array, Stacked, channels_first, chunks, digest, is_whole, to_tensor
from archspec.data.decoding import LARGE, Item, decode, read_array
from archspec.data.encoding import WHITE_16, Encoding, are_fractions, holds_levels
from archspec.data.index import survey
from archspec.data.listing import channel_of
from archspec.data.photos import MODES, UPRIGHT, as_shown, is_shown_as_stored
from archspec.data.preprocessing import check_ids, open_shape
from archspec.data.problems import naming
from archspec.data.record import Ids
from archspec.data.source import SampleSource
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape
from archspec.progress import Reporter

_SURVEY_SIZE = (128, 128)  # Large JPEGs are reduced as they are decoded, which still finds their faults.
_KEPT_PIXELS = 2**26  # Images so small that all of them come to less are decoded only once.
_MOST_AXES = 5

# The facts of one sample, as the index stores them.
_FACTS = numpy.dtype(
    [
        ("digest", "<u8"),
        ("low", "<f4"),
        ("high", "<f4"),
        ("is_whole", "?"),
        ("dtype", "S2"),  # Such as u1 or f4.
        ("is_image", "?"),
        ("is_plain_jpeg", "?"),  # Whether it is a grey or RGB JPEG whose colours are shown as they are stored.
        ("orientation", "u1"),
        ("size", "<i4", _MOST_AXES),
        ("sampling", "S12"),
        ("voxel_size", "<f4", 3),
    ]
)


@dataclass(frozen=True, eq=False)
class Catalogue:
    """One input, or the target images, of one split."""

    source: SampleSource
    shape: Shape  # What the network takes or gives.
    facts: Array  # A record for each sample.
    encoding: Encoding  # That of all splits together, as are the next two.
    holds_images: bool  # Whether the samples are images or their files, not arrays.
    holds_pixels: bool  # Whether their values come to run from 0 to 1.
    ids: Ids | None
    kept: dict[str, Image.Image]  # The images that are decoded already, by their path.
    most_kept_pixels: int  # In one of them.

    @property
    def digests(self) -> Array:
        return self.facts["digest"]

    @functools.cached_property
    def sizes(self) -> Array:
        """Each sample's own size, upright and without its channels."""
        return self.facts["size"][:, : len(self.shape) - 1].astype(numpy.int64)

    @property
    def orientations(self) -> Array:
        return self.facts["orientation"]

    @property
    def is_scaled(self) -> bool:
        """Whether the samples are treated as images, and so have a `size` in their preprocessing."""
        return self.holds_pixels or self.holds_images

    @property
    def is_deep(self) -> bool:
        return self.encoding == "16-bit" or (self.holds_images and self.encoding == "values")

    def rows(self, rows: Array | slice, wanted: Encoding | None = None) -> Array:
        """Give some samples of a stacked source, with their channels first, for weights of the `wanted` encoding."""
        assert self.source.stacked is not None
        samples = channels_first(self.source.stacked[rows], open_shape(self.shape, self.ids))
        return samples.astype(self._common_type(wanted) or samples.dtype, copy=False)

    def item(self, row: int, wanted: Encoding | None = None) -> Item:
        if self.source.holds_files and (image := self._kept_image(row)):
            return image
        item: Item = self.source[row]
        dtype = self._common_type(wanted)
        if dtype is None:
            return item
        with naming(item):
            array = read_array(item) if isinstance(item, Path) else numpy.asarray(item)
        return array.astype(dtype, copy=False)

    def _kept_image(self, row: int) -> Image.Image | None:
        """Decode a small image only once, also where the index has spared the first look at it."""
        path = self.source.paths[row]
        if path not in self.kept and self.encoding == "8-bit" and self.holds_images:
            if math.prod(self.sizes[row]) > self.most_kept_pixels:
                return None
            with naming(path):
                data = decode(Path(path), self.shape).data
            if isinstance(data, Image.Image):
                self.kept[path] = data.copy()
        return self.kept.get(path)

    def _common_type(self, wanted: Encoding | None) -> type | None:
        """Arrays of images are all read on one scale: among others up to 255, one of 0 and 1 is nearly black."""
        if self.holds_images or len(self.shape) != 3:
            return None
        if self.encoding == "8-bit" and wanted != "16-bit":
            return numpy.uint8
        return numpy.float32 if self.encoding == "values" and wanted == "values" else None


def read_catalogues(
    sources: Sequence[SampleSource],
    shape: Shape,
    reporter: Reporter,
    ids: Ids | None = None,
    stored: Encoding | None = None,
) -> list[Catalogue]:
    """Make a catalogue for each split. `stored` is the encoding of the weights that are to be scored."""
    stored = stored if stored in ("16-bit", "values") and len(shape) == 3 else None  # No other changes a digest.
    kept: dict[str, Image.Image] = {}
    decoded_as = open_shape(shape, ids)
    singly = [source for source in sources if source.stacked is None]
    most_pixels = min(LARGE, _KEPT_PIXELS // sum(map(len, sources)))
    look = functools.partial(_look_at, decoded_as, ids, stored, kept, most_pixels)
    found = bytearray()
    for record in survey(singly, look, reporter, _index_kind(singly, shape, ids, stored)):
        found += record

    remaining = numpy.frombuffer(found, _FACTS)
    facts = []
    for source in sources:
        if source.stacked is None:
            facts.append(remaining[: len(source)])
            remaining = remaining[len(source) :]
        else:
            facts.append(_look_at_rows(source, decoded_as, ids))

    every = numpy.concatenate(facts)
    encoding = "ids" if ids else _choose_encoding(every, shape)
    for source, own in zip(sources, facts, strict=True):
        if source.stacked is not None:
            own["digest"] = _digests_of_rows(source.stacked, decoded_as, encoding, stored)
    holds_images = bool(every["is_image"].any())
    holds_pixels = encoding in ("8-bit", "16-bit", "fractions") and every["low"].min() >= 0
    return [
        Catalogue(source, shape, own, encoding, holds_images, bool(holds_pixels), ids, kept, most_pixels)
        for source, own in zip(sources, facts, strict=True)
    ]


def _index_kind(sources: Sequence[SampleSource], shape: Shape, ids: Ids | None, stored: Encoding | None) -> str | None:
    """Name all that the facts depend on beside the file. A scan that is read from several files cannot be indexed."""
    firsts = [path for source in sources for path in source.paths[:1]]
    if shape[0] > 1 and 0 in map(channel_of, firsts):
        return None
    return f"{shape[0]} channels, {len(shape) - 1} axes, {stored}, {ids}"


def _choose_encoding(facts: Array, shape: Shape) -> Encoding:
    """Decide from all samples together what their numbers mean."""
    if len(shape) != 3:
        return "values"
    dtypes = {numpy.dtype(code.decode()) for code in numpy.unique(facts["dtype"])}
    if dtypes == {numpy.dtype(numpy.uint8)}:
        return "8-bit"
    low, high = facts["low"].min(), facts["high"].max()
    if facts["is_image"].any():
        deeper = facts[facts["dtype"] != b"u1"]
        within_one = deeper["low"].min() >= 0 and deeper["high"].max() <= 1
        return "16-bit" if within_one or any(map(holds_levels, dtypes)) else "values"
    if _are_bytes(low, high, bool(facts["is_whole"].all())):
        return "8-bit"
    if dtypes == {numpy.dtype(numpy.uint16)}:
        return "16-bit"
    return "fractions" if low >= 0 and high <= 1 else "values"


def _are_bytes(low: float, high: float, whole: bool) -> bool:
    return bool(whole and low >= 0 and 1 < high <= 255)


def _look_at(
    shape: Shape, ids: Ids | None, stored: Encoding | None, kept: dict[str, Image.Image], most_pixels: int, item: Item
) -> bytes:
    decoded = decode(item, shape, _SURVEY_SIZE)
    data = decoded.data
    if isinstance(data, Image.Image):
        values = _pixels(data, shape[0])
        low, high, whole = values.min(), values.max(), True
        if isinstance(item, Path) and math.prod(decoded.size) <= most_pixels:
            kept[str(item)] = data.copy()
    else:
        values = data
        if not numpy.isfinite(values).all():
            raise ValueError("it holds NaN or infinity")
        if ids:
            check_ids(values, ids)
        low, high, whole = values.min(), values.max(), is_whole(values)

    hashed = values.astype(numpy.float32) if len(shape) != 3 else _hashed_image(values, decoded.is_image, stored)
    size = (*decoded.size, *[0] * _MOST_AXES)[:_MOST_AXES]
    is_plain_jpeg = isinstance(data, Image.Image) and data.format == "JPEG" and is_shown_as_stored(data)
    of_values = (digest(hashed), low, high, whole, values.dtype.str[1:])
    of_file = (decoded.is_image, is_plain_jpeg, decoded.orientation, size, decoded.sampling)
    return numpy.array((*of_values, *of_file, decoded.voxel_size or (0, 0, 0)), _FACTS).tobytes()


def _pixels(image: Image.Image, channels: int) -> Array:
    if channels not in (ANY, *MODES):
        as_shown(image, channels)  # This refuses it.
    is_translucent = image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (255, 255)
    opaque_mode = "L" if image.mode == "L" else "RGB"
    mode = "RGBA" if is_translucent else opaque_mode
    return to_tensor(image if image.mode == mode else image.convert(mode)).numpy()


def _hashed_image(values: Array, is_image: bool, stored: Encoding | None) -> Array:
    """Give the form of an image that its digest is taken of, which is the same for the same values in another type."""
    if values.dtype == numpy.uint8:
        return values
    low, high = values.min(), values.max()
    if is_image and stored != "values" and holds_levels(values.dtype):
        return values.astype(numpy.float32) / numpy.float32(WHITE_16)
    if stored == "16-bit" and not are_fractions(low, high) and (is_image or high > 255):
        return values.astype(numpy.float32) / numpy.float32(WHITE_16)
    if _are_bytes(low, high, is_whole(values)):
        return values.astype(numpy.uint8)
    return values if values.dtype == numpy.uint16 and stored != "values" else values.astype(numpy.float32)


def _look_at_rows(source: SampleSource, shape: Shape, ids: Ids | None) -> Array:
    """Give the facts of a stacked array's samples, all but their digests. A range is that of a whole chunk."""
    assert source.stacked is not None
    facts, start = numpy.zeros(len(source), _FACTS), 0
    facts["orientation"] = UPRIGHT
    for stored in chunks(source.stacked):
        with naming(source.place):
            chunk = channels_first(stored, shape)
        low, high = float(chunk.min()), float(chunk.max())
        largest = float(numpy.finfo(numpy.float32).max)
        if not -largest <= low <= high <= largest:
            first = start + numpy.argwhere(~(numpy.abs(chunk) <= largest))[0, 0]
            raise ArchspecError(f"{source.place} holds NaN or infinity, first in sample {first}")
        whole = is_whole(chunk)
        if ids and not (whole and low >= 0 and high < ids.count):
            for row, sample in enumerate(chunk, start):
                with naming(source.name(row)):
                    check_ids(sample, ids)
        own = facts[start : start + len(chunk)]
        own["low"], own["high"], own["is_whole"], own["dtype"] = low, high, whole, chunk.dtype.str[1:]
        own["size"][:, : chunk.ndim - 2] = chunk.shape[2:]
        start += len(chunk)
    return facts


def _digests_of_rows(array: Stacked, shape: Shape, encoding: Encoding, stored: Encoding | None) -> list[int]:
    dtype: type = numpy.float32
    if encoding == "8-bit":
        dtype = numpy.uint8
    elif encoding == "16-bit" and stored != "values":
        dtype = numpy.uint16
    digests: list[int] = []
    for chunk in chunks(array):
        samples: Array = channels_first(chunk, shape).astype(dtype, copy=False)
        if encoding == "values" and stored == "16-bit":
            samples = samples / numpy.float32(WHITE_16)
        digests += map(digest, samples)
    return digests
