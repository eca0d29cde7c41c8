"""What a run says about itself as it goes."""

from archspec.language.spec.recipe import Recipe
from archspec.ops.fields import show
from archspec.training.plan import Plan
from archspec.training.processes import Processes
from archspec.training.runs import Epoch, best_epoch


def introduction(plan: Plan, processes: Processes) -> str:
    data, recipe, graph = plan.record.data, plan.record.recipe, plan.expansion.graph
    counts = ", ".join(f"{count:,} {split}" for split, count in data.samples.items())
    held = "" if "validation" in data.fingerprints else " (validation is held out of train)"
    classes = ", ".join(data.classes[:10]) + ", ..." * (len(data.classes) > 10)
    always = ("epochs", "batch_size", "optimizer", "learning_rate", "schedule", "seed")
    fields = [
        f"{name}={show(value)}"
        for name, value in recipe
        if name in always or value != Recipe.model_fields[name].default
    ]
    where = f"{processes.device.type} in {processes.count} processes" if processes.count > 1 else processes.device
    return (
        f"data: {counts}{held}\nclasses: {classes}\nrecipe: {' '.join(fields)}\n"
        f"training {graph.name}, {sum(map(graph.parameters, graph.nodes)):,} parameters, on {where}"
    )


def epoch_line(history: list[Epoch], epochs: int) -> str:
    last = history[-1]
    return (
        f"epoch {last.epoch:>{len(str(epochs))}}/{epochs}  "
        f"train loss {last.train_loss:.4f} top-1 {last.train_top1:7.2%}  "
        f"validation loss {last.validation_loss:.4f} top-1 {last.validation_top1:7.2%}  {last.seconds:.1f} s"
        f"{'  best' * (best_epoch(history) is last)}"
    )
