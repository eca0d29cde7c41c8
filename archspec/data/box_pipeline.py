"""Batches for a detector: letterboxed images for scoring, and mosaics for training."""

import itertools
import math

import numpy
import torch
from torch import Tensor

from archspec.data import augmentation
from archspec.data.arrays import Array
from archspec.data.augmentation import Batch, Kind
from archspec.data.boxes import BoxBatch, Boxes
from archspec.data.fetcher import keeping_generators, seed_all
from archspec.data.mosaic import Scene, augmented_scene
from archspec.data.pipeline import BatchRequest, Pipeline, Sample
from archspec.data.targets.boxes import BoxTargets
from archspec.data.threads import in_threads
from archspec.diagnostics import ArchspecError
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
        return Batch(self.normalized(images), loaded.target)

    def _letterboxed(self, rows: list[int]) -> Sample:
        scenes = self._scenes(rows)
        originals = [boxes for _, boxes in scenes]
        height, width = numpy.max([self.preprocessing.padded_size(boxes.size) for boxes in originals], 0).tolist()
        canvases, samples, placements = self._canvases(scenes[0][0], len(rows), height, width), [], []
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
        groups = [
            [row, *random.choice(self.split.rows, count).tolist()] for row, count in zip(rows, counts, strict=True)
        ]
        every_row = [row for group in groups for row in group]
        scenes = list(map(self._drawn_scene, every_row)) if self.fetcher else self._scenes(every_row)
        canvases, remaining = self._canvases(scenes[0][0], len(rows), *self.shapes[0][1:]), iter(scenes)
        samples = [
            augmented_scene(canvas, list(itertools.islice(remaining, len(group))), recipe, random)
            for canvas, group in zip(canvases, groups, strict=True)
        ]
        return Sample((canvases,), BoxBatch.of(samples))

    def _canvases(self, like: Tensor, count: int, height: int, width: int) -> Tensor:
        fill = self.preprocessing.fill or 0
        grey = round(255 * fill) if like.dtype == torch.uint8 else fill
        return like.new_full((count, len(like), height, width), grey)

    def _boxes(self, row: int) -> Boxes:
        assert isinstance(self.split.target, BoxTargets)
        return self.split.target.boxes[row]

    def _scenes(self, rows: list[int]) -> list[Scene]:
        def scene(row: int) -> Scene:
            return self._unpadded(self.read_inputs(row)[0], self._boxes(row))

        return list(map(scene, rows) if self.fetcher or self._keeps_all else in_threads(scene, rows))

    def _drawn_scene(self, row: int) -> Scene:
        """A Dataset's own random transforms move the boxes with the image, so both come from one draw."""
        assert self.fetcher
        own = self.split.inputs[0]
        with self.fetcher.holding(row):
            image, size = self.preprocessing.read(own.item(row, self.preprocessing.reads_as), own.shape)
            table = self.split.target.source[row]
        boxes = Boxes(table[:, :4], table[:, 4].astype(numpy.int64), table[:, 5] > 0, table[:, 6], (size[0], size[1]))
        return self._unpadded(image, boxes)

    def _unpadded(self, letterboxed: Tensor, boxes: Boxes) -> Scene:
        place = self.preprocessing.placement(boxes.size)
        return letterboxed[:, place.top : place.top + place.height, place.left : place.left + place.width], boxes
