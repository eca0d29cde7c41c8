"""The types of fields. Each accepts a value as people type it and refuses it in words that they can act on."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

_BOOLEAN_WORDS = {"yes": True, "no": False}


class Fields(BaseModel):
    """Named values from a spec, validated strictly."""

    # Deferred, because a spec uses few of the ops and start-up time is a feature.
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", defer_build=True)


def show(value: object) -> str:
    """A value as a spec would write it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(show, value[:8]))}{', ...' if len(value) > 8 else ''}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{name}: {show(item)}' for name, item in list(value.items())[:8])}}}"
    return str(value)[:60]


def plain(value: Any) -> Any:
    """Without the positions that the words of a spec carry."""
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return str(value) if isinstance(value, str) else value


def boolean(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.lower() in _BOOLEAN_WORDS:
        return _BOOLEAN_WORDS[value.lower()]
    raise ValueError(f"must be true or false, not {show(value)}")


def number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"must be a number, not {show(value)}")
    return float(value)


def whole(value: object, least: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or value != int(value):
        raise ValueError(f"must be a whole number, not {show(value)}")
    if least is not None and value < least:
        raise ValueError(f"must be at least {least}, not {show(value)}")
    return int(value)


def count(value: object) -> int:
    return whole(value, least=1)


def natural(value: object) -> int:
    return whole(value, least=0)


def positive(value: object) -> float:
    if number(value) <= 0:
        raise ValueError(f"must be greater than 0, not {show(value)}")
    return number(value)


def _non_negative(value: object) -> float:
    if number(value) < 0:
        raise ValueError(f"must be at least 0, not {show(value)}")
    return number(value)


def _probability(value: object) -> float:
    if not 0 <= number(value) <= 1:
        raise ValueError(f"must be between 0 and 1, not {show(value)}")
    return number(value)


def each(convert: Callable[[object], Any]) -> Callable[[object], Any]:
    """A converter that takes one value or a list of them."""
    return lambda value: tuple(map(convert, value)) if isinstance(value, tuple | list) else convert(value)


def _padding(*words: str) -> BeforeValidator:
    def convert(value: object) -> object:
        if not isinstance(value, str):
            return each(natural)(value)
        if value.lower() not in words:
            choices = f"{', '.join(words[:-1])} or {words[-1]}"
            raise ValueError(f"must be a number, one number per dimension, {choices}, not {show(value)}")
        return value.lower()

    return BeforeValidator(convert)


# For `Annotated[Literal[...], AnyCase]`: option words are accepted in any letter case.
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Boolean = Annotated[bool, BeforeValidator(boolean)]
Integer = Annotated[int, BeforeValidator(lambda value: whole(value))]
Count = Annotated[int, BeforeValidator(count)]
Natural = Annotated[int, BeforeValidator(natural)]
Number = Annotated[float, BeforeValidator(number)]
Positive = Annotated[float, BeforeValidator(positive)]
NonNegative = Annotated[float, BeforeValidator(_non_negative)]
Probability = Annotated[float, BeforeValidator(_probability)]

# One number for all spatial dimensions, or one for each.
Sizes = Annotated[int | tuple[int, ...], BeforeValidator(each(count))]
Margins = Annotated[int | tuple[int, ...], BeforeValidator(each(natural))]
Padding = Annotated[int | tuple[int, ...] | Literal["valid", "same", "same_tf"], _padding("valid", "same", "same_tf")]
ConvPadding = Annotated[
    int | tuple[int, ...] | Literal["valid", "same", "same_tf", "causal"],
    _padding("valid", "same", "same_tf", "causal"),
]
