"""What a run says about itself as it goes."""

from archspec.ops.fields import show
from archspec.recipe import Recipe
from archspec.training.runs import Epoch, Result, RunRecord

_ALWAYS_SHOWN = ("epochs", "batch_size", "optimizer", "learning_rate", "schedule", "seed")
_CLASSES_SHOWN = 10
_NOTABLE_IMBALANCE = 0.005  # Between the accuracy and the balanced accuracy.


def introduction(record: RunRecord, inferred: bool, noun: str) -> str:
    data, task = record.data, f"task: {record.task}"
    if inferred:
        task += " (inferred from the data and the output)"
    counts = ", ".join(f"{count:,} {split}" for split, count in data.samples.items())
    if "validation" not in data.samples:
        counts += " (without validation, the last epoch is kept)"
    elif "validation" not in data.fingerprints:
        counts += " (validation is held out of train)"
    lines = [task, f"data: {counts}"]
    if data.classes:
        more = ", ..." if len(data.classes) > _CLASSES_SHOWN else ""
        lines.append(f"{noun}: {', '.join(data.classes[:_CLASSES_SHOWN])}{more}")
    return "\n".join([*lines, f"recipe: {_notable_fields(record.recipe)}"])


def _notable_fields(recipe: Recipe) -> str:
    words = []
    for name, value in recipe:
        is_changed = name != "task" and value != Recipe.model_fields[name].default
        if is_changed or name in _ALWAYS_SHOWN:
            words.append(f"{name}={show(value)}")
    return " ".join(words)


def epoch_line(record: RunRecord, history: list[Epoch]) -> str:
    last, metric, epochs = history[-1], record.metrics[0], record.recipe.epochs
    parts = [f"epoch {last.epoch:>{len(str(epochs))}}/{epochs}"]
    for split in last.splits:
        parts.append(f"{split} loss {last.score(f'{split}_loss'):.4f}")
        if last.has(key := f"{split}_{metric.key}"):
            parts[-1] += f" {metric.title} {metric.show(last.score(key)):>7}"
    parts.append(f"{last.seconds:.1f} s")
    if "validation" in last.splits and record.best_epoch(history) is last:
        parts.append("best")
    return "  ".join(parts)


def summary(record: RunRecord, result: Result) -> str:
    """The first metric of each split, with the balanced accuracy beside it where that tells another story."""
    metric, parts = record.metrics[0], []
    for split in ("validation", "test"):
        if not result.has(key := f"{split}_{metric.key}"):
            continue
        score = result.score(key)
        parts.append(f"{split} {metric.title} {metric.show(score)}")
        balanced = getattr(result, f"{split}_balanced_accuracy", None)
        if balanced is not None and abs(balanced - score) >= _NOTABLE_IMBALANCE:
            parts[-1] += f" (balanced accuracy {balanced:.2%})"
    which = "best" if "validation" in record.data.samples else "last"
    return f"the {which} epoch is {result.best_epoch}, with {', '.join(parts) or 'no split to score'}"
