"""Batches for a detector: letterboxed images for scoring, and mosaics for training."""

import itertools
import math
from collections.abc import Callable

import numpy
import torch
from torch import Tensor

from archspec.data import augmentation
from archspec.data.arrays import Array
from archspec.data.augmentation import Batch, Kind
from archspec.data.boxes import BoxBatch, Boxes
from archspec.data.fetcher import keeping_generators, seed_all
from archspec.data.jpeg import read_plain_jpeg
from archspec.data.mosaic import Scene, paint_scenes
from archspec.data.pipeline import BatchRequest, Pipeline, Sample
from archspec.data.targets.boxes import BoxTargets
from archspec.data.threads import in_threads
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape
from archspec.recipe import Recipe

_NOT_FOR_BOXES = ("crop_padding", "crop_area", "auto_augment", "random_erasing", "mixup", "cutmix")


class BoxPipeline(Pipeline):
    def is_repeatable(self, request: BatchRequest) -> bool:
        return False

    def check_recipe(self, recipe: Recipe) -> None:
        for field in _NOT_FOR_BOXES:
            if getattr(recipe, field) != Recipe.model_fields[field].default:
                raise ArchspecError(
                    f"the recipe's `{field}` is not for detection, "
                    "which takes `mosaic`, `random_scale`, `random_shift`, `flip` and `color_jitter`"
                )

    def scoring_requests(self, indexes: Array, batch_size: int, full_size: bool) -> list[BatchRequest]:
        """A batch has images of one padded size, so that each is scored just as `predict` would see it."""

        def padded_size(index: int) -> tuple[int, int]:
            return self.preprocessing.padded_size(self._boxes(self.split.rows[index]).size)

        requests: list[BatchRequest] = []
        for _, group in itertools.groupby(sorted(indexes, key=padded_size), padded_size):
            alike = numpy.array(list(group))
            requests += map(BatchRequest, numpy.array_split(alike, math.ceil(len(alike) / batch_size)))
        return requests

    def load(self, request: BatchRequest) -> Sample:
        rows = self.split.rows[request.indexes].tolist()
        with keeping_generators():
            if request.recipe is None:
                return self._letterboxed(rows)
            if self.fetcher:
                seed_all(request.seed)
            return self._augmented(rows, request, request.recipe)

    def finish(self, loaded: Sample, request: BatchRequest, generator: torch.Generator | None = None) -> Batch:
        images = list(loaded.inputs)
        if request.recipe and generator and self.split.inputs[0].holds_pixels:
            only_colours = request.recipe.model_copy(update={"flip": False})
            images = augmentation.augment(images, [Kind.PIXELS], only_colours, generator)
        return Batch(self.preprocessing.normalize_each(images), loaded.target)

    def _letterboxed(self, rows: list[int]) -> Sample:
        scenes = self._scenes(rows, self._fitted_image)
        originals = [boxes for _, boxes in scenes]
        height, width = numpy.max([self.preprocessing.padded_size(boxes.size) for boxes in originals], 0).tolist()
        canvases = self._canvases(scenes, len(rows), (height, width), torch.contiguous_format)
        samples, placements = [], []
        for canvas, (image, boxes) in zip(canvases, scenes, strict=True):
            place = self.preprocessing.placement(boxes.size)
            place = place._replace(top=(height - place.height) // 2, left=(width - place.width) // 2)
            canvas[:, place.top : place.top + place.height, place.left : place.left + place.width] = image
            scale = (place.width / boxes.size[1], place.height / boxes.size[0])
            samples.append(boxes.moved(scale, (place.left, place.top), (height, width)))
            placements.append(place)
        return Sample((canvases,), BoxBatch.of(samples, originals, placements))

    def _augmented(self, rows: list[int], request: BatchRequest, recipe: Recipe) -> Sample:
        random = numpy.random.default_rng(request.seed)
        mosaic = recipe.mosaic if request.epoch <= math.ceil(recipe.mosaic_until * recipe.epochs) else 0
        counts = numpy.where(random.random(len(rows)) < mosaic, 3, 0)
        every_row = []
        for row, count in zip(rows, counts.tolist(), strict=True):
            others = self.split.rows[random.integers(len(self.split), size=count)]
            every_row += [row, *others.tolist()]
        if self.fetcher:
            scenes = [self._drawn_scene(row) for row in every_row]
        else:
            scenes = self._scenes(every_row, self._tile_image)
        canvases = self._canvases(scenes, len(rows), self.shapes[0][1:], torch.channels_last)
        remaining = iter(scenes)
        groups = [list(itertools.islice(remaining, 1 + count)) for count in counts]
        samples = paint_scenes(canvases, groups, recipe, random)
        return Sample((canvases,), BoxBatch.of(samples))

    def _canvases(self, scenes: list[Scene], count: int, size: Shape, layout: torch.memory_format) -> Tensor:
        like, fill = scenes[0].image, self.preprocessing.fill or 0
        grey = round(255 * fill) if like.dtype == torch.uint8 else fill
        return torch.empty(count, len(like), *size, dtype=like.dtype, memory_format=layout).fill_(grey)

    def _boxes(self, row: int) -> Boxes:
        assert isinstance(self.split.target, BoxTargets)
        return self.split.target.boxes[row]

    def _scenes(self, rows: list[int], read: Callable[[int], Tensor]) -> list[Scene]:
        def scene(row: int) -> Scene:
            [image] = self._remembering((row, read.__name__), lambda: (read(row),))
            return Scene(image, self._boxes(row))

        return list(map(scene, rows) if self.fetcher or self._keeps_all else in_threads(scene, rows))

    def _fitted_image(self, row: int) -> Tensor:
        """The very pixels that `predict` would see, without the padding."""
        [letterboxed] = self._decode_inputs(row, whole=False, area=1)
        return self._unpadded(letterboxed, self._boxes(row).size)

    def _tile_image(self, row: int) -> Tensor:
        """The same to within a grey level, with its channels last in memory, as a mosaic's canvas has them."""
        own = self.split.inputs[0]
        photo = read_plain_jpeg(own, row) if own.encoding == self.preprocessing.reads_as == "8-bit" else None
        if photo is None:
            return self._fitted_image(row)[None].contiguous(memory_format=torch.channels_last)[0]
        place = self.preprocessing.placement(self._boxes(row).size)
        return augmentation.resized(photo, (place.height, place.width), Kind.PIXELS)

    def _drawn_scene(self, row: int) -> Scene:
        """A Dataset's own random transforms move the boxes with the image, so both come from one draw."""
        assert self.fetcher
        own = self.split.inputs[0]
        with self.fetcher.holding(row):
            image, size = self.preprocessing.read(own.item(row, self.preprocessing.reads_as), own.shape)
            table = self.split.target.source[row]
        boxes = Boxes(table[:, :4], table[:, 4].astype(numpy.int64), table[:, 5] > 0, table[:, 6], (size[0], size[1]))
        return Scene(self._unpadded(image, boxes.size), boxes)

    def _unpadded(self, letterboxed: Tensor, own_size: Shape) -> Tensor:
        place = self.preprocessing.placement(own_size)
        return letterboxed[:, place.top : place.top + place.height, place.left : place.left + place.width]
