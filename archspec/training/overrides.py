"""Changes to a recipe from outside the spec, and the spec that states the outcome."""

import json
from collections.abc import Mapping
from dataclasses import replace

from pydantic import ValidationError

from archspec.diagnostics import ArchspecError, argument, quoted, suggest, validation_reason
from archspec.language.expand import Expansion
from archspec.language.spec.sources import is_bundled
from archspec.recipe import AUGMENTATION_FIELDS, Recipe

SHORT_NAMES = {"lr": "learning_rate"}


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


def full_names(fields: Mapping[str, object]) -> dict[str, object]:
    """Under the recipe's own names, and with values from numpy as plain ones. None leaves a field as it is."""
    plain = {name: getattr(value, "tolist", lambda value=value: value)() for name, value in fields.items()}
    return {SHORT_NAMES.get(name, name): value for name, value in plain.items() if value is not None}


def override(recipe: Recipe, overrides: Mapping[str, object]) -> Recipe:
    if unknown := next((name for name in overrides if name not in Recipe.model_fields), None):
        raise ArchspecError(f"the recipe has no {quoted(unknown)}; {suggest(unknown, Recipe.model_fields, 'fields')}")
    try:
        changed = Recipe.model_validate({**recipe.model_dump(exclude_unset=True), **overrides})
    except ValidationError as failure:
        first = failure.errors()[0]
        reason = validation_reason(first["msg"]).replace("Input should", "must")
        raise ArchspecError(f"{argument(str(first['loc'][0]))} {reason}") from None
    for field, reason in changed.idle_fields().items():
        if field in overrides:
            raise ArchspecError(f"{argument(field)} would have no effect, since {reason}")
    return changed


def with_recipe(expansion: Expansion, recipe: Recipe) -> Expansion:
    """The same network, as a spec that states every field of `recipe` that has an effect."""
    return replace(expansion, written_recipe=Recipe(**recipe.model_dump(exclude=set(recipe.idle_fields()))))


def augmentation_for_classes(expansion: Expansion) -> list[str]:
    """The augmentation fields that a spec has from a classifier's recipe.

    Those are from a file that says `task: classification`, as a run's spec does, or a bundled one that names no task.
    """
    entries = expansion.spec.train
    task_file = entries["task"].position.source if "task" in entries else None
    found = []
    for name in filter(entries.__contains__, AUGMENTATION_FIELDS):
        file = entries[name].position.source
        is_for_classes = expansion.recipe.task == "classification" if file is task_file else is_bundled(file)
        if is_for_classes:
            found.append(name)
    return found
