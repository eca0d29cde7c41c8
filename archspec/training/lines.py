"""What a run says about itself as it goes."""

from archspec.ops.fields import show
from archspec.recipe import Recipe
from archspec.training.runs import Epoch, Result, RunRecord

_ALWAYS_SHOWN = ("epochs", "batch_size", "optimizer", "learning_rate", "schedule", "seed")


def introduction(record: RunRecord, inferred: bool, noun: str) -> str:
    data = record.data
    lines = [f"task: {record.task}{' (inferred from the data and the output)' * inferred}"]
    counts = ", ".join(f"{count:,} {split}" for split, count in data.samples.items())
    lines.append(f"data: {counts}{' (validation is held out of train)' * ('validation' not in data.fingerprints)}")
    if data.classes:
        lines.append(f"{noun}: {', '.join(data.classes[:10])}{', ...' * (len(data.classes) > 10)}")
    fields = [
        f"{name}={show(value)}"
        for name, value in record.recipe
        if name in _ALWAYS_SHOWN or (name != "task" and value != Recipe.model_fields[name].default)
    ]
    return "\n".join([*lines, f"recipe: {' '.join(fields)}"])


def epoch_line(record: RunRecord, history: list[Epoch]) -> str:
    last, metric, epochs = history[-1], record.metrics[0], record.recipe.epochs
    splits = (
        f"{split} loss {last.score(f'{split}_loss'):.4f} {metric.title} "
        f"{metric.show(last.score(f'{split}_{metric.key}')):>7}"
        for split in ("train", "validation")
    )
    best = "  best" * (record.best_epoch(history) is last)
    return f"epoch {last.epoch:>{len(str(epochs))}}/{epochs}  {'  '.join(splits)}  {last.seconds:.1f} s{best}"


def summary(record: RunRecord, result: Result) -> str:
    """The first metric of each split, with the balanced accuracy beside it where that tells another story."""
    metric, parts = record.metrics[0], []
    for split in ("validation", "test"):
        if (score := getattr(result, f"{split}_{metric.key}", None)) is not None:
            balanced = getattr(result, f"{split}_balanced_accuracy", None)
            differs = balanced is not None and abs(balanced - score) >= 0.005
            beside = f" (balanced accuracy {balanced:.2%})" if differs else ""
            parts.append(f"{split} {metric.title} {metric.show(score)}{beside}")
    return f"the best epoch is {result.best_epoch}, with {', '.join(parts)}"
