"""Checks that a mask or a target image lies on its input: in its size, its EXIF orientation, and its place in space."""

from collections.abc import Sequence
from pathlib import Path

import numpy

from archspec.data.arrays import Array
from archspec.data.catalogue import Catalogue
from archspec.data.decoding import axes_of, open_scan
from archspec.data.listing import SCAN_SUFFIXES
from archspec.data.photos import UPRIGHT, turns_of
from archspec.data.problems import refuse
from archspec.data.source import SampleSource
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape, show_shape
from archspec.recipe import Recipe

_TOLERANCE = 0.1  # Of a voxel, at any corner of a scan.


def check_output_axes(place: str, input: Shape, output: Shape) -> None:
    if len(output) != len(input):
        raise ArchspecError(
            f"{place} needs an output with the axes of the input {show_shape(input)}, "
            f"and the network gives {show_shape(output)}"
        )


def orientations_to_apply(inputs: Catalogue, targets: SampleSource, sizes: Array, tags: Array, recipe: Recipe) -> Array:
    """Give the EXIF orientation by which each target must still be turned, where only its input has one.

    Some tools draw on the upright image, and others on the stored one. Only a quarter turn of an image that is not
    square shows which it was.
    """
    orientations = numpy.full(len(targets), UPRIGHT)
    if not targets.holds_files or sizes.shape[1] != 2 or recipe.target_orientation == "upright":
        return orientations
    untagged = numpy.flatnonzero((inputs.orientations != UPRIGHT) & (tags == UPRIGHT))
    if recipe.target_orientation == "stored":
        orientations[untagged] = inputs.orientations[untagged]
        return orientations
    for row in untagged:
        (height, width), (own_height, own_width) = inputs.sizes[row], sizes[row]
        fits_upright = height * own_width == width * own_height
        if not (swaps_sides(inputs.orientations[row]) and height != width and fits_upright):
            raise ArchspecError(
                f"{inputs.source.name(row)} has the EXIF orientation {inputs.orientations[row]} and "
                f"{targets.name(row)} has none, so it could have been drawn on the upright image or on the stored one; "
                "set the recipe's `target_orientation` to upright or stored"
            )
    return orientations


def swaps_sides(orientation: int) -> bool:
    return turns_of(int(orientation))[1] % 2 == 1


def turned_sizes(sizes: Array, orientations: Array) -> Array:
    swapped = numpy.array([swaps_sides(orientation) for orientation in orientations])
    return numpy.where(swapped[:, None], sizes[:, ::-1], sizes)


def wrong_sizes(inputs: Catalogue, targets: SampleSource, sizes: Array, output: Shape | None = None) -> list[str]:
    """A mask has its input's size, and an image is as much larger as the network's `output` is."""
    expected = inputs.sizes if output is None else inputs.sizes * output[1:] / inputs.shape[1:]
    wrong = numpy.flatnonzero((sizes != expected).any(1))
    problems = []
    for row in wrong if targets.holds_files else wrong[:1]:
        own, input = show_shape(tuple(sizes[row].tolist())), show_shape(tuple(inputs.sizes[row].tolist()))
        problem = f"{targets.name(row)} is {own}, but its input is {input}"
        if output is not None:
            problem += ", from which the network makes " + "x".join(f"{side:g}" for side in expected[row])
        problems.append(problem)
    return problems


def check_scans(splits: Sequence[Sequence[SampleSource]]) -> None:
    """Refuse a sample whose scans, such as its input and its mask, do not lie on each other."""
    problems = []
    for sources in splits:
        with_scans = [source for source in sources if source.paths and source.paths[0].lower().endswith(SCAN_SUFFIXES)]
        for first, *others in zip(*with_scans, strict=True):
            problems += [problem for other in others if (problem := _misalignment(first, other))]
    refuse(problems, "scans do not lie on their inputs")


def _misalignment(first_path: Path, other_path: Path) -> str | None:
    if not all(path.name.lower().endswith(SCAN_SUFFIXES) for path in (first_path, other_path)):
        return None
    first, other = open_scan(first_path), open_scan(other_path)
    if axes_of(first) != axes_of(other):
        return f"{other_path} has {axes_of(other)}, and {first_path} has {axes_of(first)}; convert one"
    if first.shape[:3] != other.shape[:3]:  # A target that is finer than its input has other voxels.
        return None
    corners = numpy.array([(*numpy.multiply(corner, first.shape[:3]), 1) for corner in numpy.ndindex(2, 2, 2)])
    distance = numpy.linalg.norm(corners @ (first.affine - other.affine).T, axis=1).max()
    voxel = numpy.linalg.norm(first.affine[:3, :3], axis=0).min()
    if distance <= _TOLERANCE * voxel:
        return None
    return (
        f"{other_path} has another origin, voxel size or tilt than {first_path}, by up to {distance:.3g} mm; "
        "resample it onto that scan, or give it the same affine if their voxels already match"
    )
