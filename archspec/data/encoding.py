"""What stored numbers mean. It is decided once for a data set, and every later sample is converted or refused.

| Encoding  | The training data was                       | The network's input, before normalising |
|-----------|---------------------------------------------|-----------------------------------------|
| 8-bit     | Images of bytes, or whole numbers up to 255 | value / 255                             |
| 16-bit    | Deeper images, or arrays of uint16          | value / 65535                           |
| fractions | Arrays from 0 to 1                          | value                                   |
| values    | Anything else                               | value                                   |
| ids       | Read by an embedding                        | value, as an integer                    |

The first three are all pixels from 0 to 1, so each takes the others' files too.
"""

from typing import Literal

import numpy

from archspec.data.arrays import Array, is_whole

Encoding = Literal["8-bit", "16-bit", "fractions", "values", "ids"]

WHITE_16 = 65535


def holds_levels(dtype: numpy.dtype[numpy.generic]) -> bool:
    """Whether an image of this type has levels of 16 bits, also if it is stored in wider integers."""
    return dtype.kind in "iu" and dtype.itemsize > 1


def are_fractions(low: float, high: float) -> bool:
    return -0.5 <= low <= high <= 1.5  # Noise and resizing overshoot.


def convert(array: Array, encoding: Encoding, is_image: bool = False) -> Array:
    """Bring stored values to an encoding: as bytes if they are pixels of 8 bits, and else as floats."""
    if encoding == "values":
        return array.astype(numpy.float32, copy=False)
    if array.dtype == numpy.uint8:
        return array
    if encoding == "16-bit":
        values = array.astype(numpy.float32)
        is_scaled = array.dtype.kind in "fb" and are_fractions(values.min(), values.max())
        return values if is_scaled else values / numpy.float32(WHITE_16)
    if is_image and holds_levels(array.dtype):
        return _in_eight_bits(array, encoding)
    return _as_pixels(array, encoding, is_image)


def _as_pixels(array: Array, encoding: Encoding, is_image: bool) -> Array:
    """Read values as fractions or as bytes. Integers of 0 and 1 are whichever the training data was."""
    low, high = array.min(), array.max()
    if is_image and low >= 0 and high <= 1:
        return (array * 255).round().astype(numpy.uint8)
    are_bytes = low >= 0 and high <= 255 and is_whole(array)
    were_bytes = encoding == "8-bit" and array.dtype.kind in "iu"
    if are_bytes and (high > 1 or were_bytes):
        return array.astype(numpy.uint8)
    if are_fractions(low, high):
        return array.astype(numpy.float32, copy=False)
    raise ValueError(f"its values run from {low:g} to {high:g}; pixels run from 0 to 1, or are whole up to 255")


def _in_eight_bits(levels: Array, encoding: Encoding) -> Array:
    low, high = levels.min(), levels.max()
    if low < 0 or high > WHITE_16:
        raise ValueError(f"its values run from {low:g} to {high:g}, not within 0 to {WHITE_16}")
    if encoding == "8-bit" and 0 < high <= 255:
        raise ValueError(
            f"it has 16 bits but no value over {high}, so it could be nearly black or hold bytes; "
            "the weights were trained on 8 bits, so save it with 8"
        )
    return (levels.astype(numpy.float32) * (255 / WHITE_16)).round().astype(numpy.uint8)
