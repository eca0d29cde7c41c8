"""Changes to a recipe from outside the spec, and the spec that states the outcome."""

import json
from collections.abc import Mapping
from dataclasses import replace

from pydantic import ValidationError

from archspec.diagnostics import ArchspecError
from archspec.language.expand import Expansion
from archspec.language.spec.recipe import Recipe

SHORT_NAMES = {"lr": "learning_rate"}


def flag_name(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def parse_value(text: str) -> object:
    """A flag's value: a number, a boolean, a list with or without its brackets, or else a word."""
    for read in (json.loads, float, lambda text: json.loads(f"[{text}]")):
        try:
            value = read(text.strip().lower())
            json.dumps(value, allow_nan=False)
        except ValueError:
            continue
        return value
    return text


def override(recipe: Recipe, overrides: Mapping[str, object]) -> Recipe:
    try:
        changed = Recipe.model_validate({**recipe.model_dump(exclude_unset=True), **overrides})
    except ValidationError as failure:
        first = failure.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
        raise ArchspecError(f"{flag_name(str(first['loc'][0]))} {reason}") from None
    for field, reason in changed.idle_fields().items():
        if field in overrides:
            raise ArchspecError(f"{flag_name(field)} would have no effect, since {reason}")
    return changed


def with_recipe(expansion: Expansion, recipe: Recipe) -> Expansion:
    """The same network, as a spec that states every field of `recipe` that has an effect."""
    return replace(expansion, written_recipe=Recipe(**recipe.model_dump(exclude=set(recipe.idle_fields()))))
