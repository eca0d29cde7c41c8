"""Ultralytics as a judge, in slow tests. `python -m tests.detection.peer` records its figures for the quick ones."""

import json
import os
import tempfile
from pathlib import Path

import numpy
import torch

import archspec

RECORDED = Path(__file__).with_name("recorded.json")
FAMILIES = ("yolov8", "yolo11", "yolo26")


def ultralytics():
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.mkdtemp())
    import ultralytics

    ultralytics.settings.update({"sync": False})
    return ultralytics


def yaml_path(name):
    """Of one of the package's models, such as `v8/yolov8n-p2`."""
    return Path(ultralytics().__file__).parent / "cfg" / "models" / f"{name}.yaml"


def peer_model(path, **options):
    ultralytics()
    from ultralytics.nn.tasks import DetectionModel

    return DetectionModel(str(path), verbose=False, **options).eval()


def save_checkpoint(model, path, size=64):
    torch.save({"model": model, "ema": None, "train_args": {"imgsz": size}}, path)
    return path


def peer_maps(model, images):
    """A map for each level as `detect` gives it, of the one-to-one head if there is one."""
    raw = model(images)[1]
    raw = raw.get("one2one", raw)
    sizes = [level.shape[2:] for level in raw["feats"]]
    levels = torch.cat([raw["boxes"], raw["scores"]], 1).split([size.numel() for size in sizes], 2)
    return [level.unflatten(2, size) for level, size in zip(levels, sizes, strict=True)]


def seeded_state(module):
    """Weights and statistics that keep a signal alive, the same on every machine."""
    random, state = numpy.random.default_rng(0), {}
    for key, tensor in module.state_dict().items():
        values = torch.from_numpy(random.uniform(-1, 1, tensor.shape))
        if tensor.dim() == 4:
            state[key] = (values * (6.5 / tensor[0].numel()) ** 0.5).float()
        elif tensor.dim() == 1:
            state[key] = (0.2 * values + key.endswith(("weight", "running_var"))).float()
        else:
            state[key] = tensor
    return state


def seeded_images():
    return torch.from_numpy(numpy.random.default_rng(1).uniform(-2, 2, (1, 3, 64, 96)))


def digest(maps):
    """Eight sums of each level, in which every value counts."""
    random = numpy.random.default_rng(2)
    return [(random.normal(size=(8, level.numel())) @ level.flatten().numpy()).tolist() for level in maps]


@torch.no_grad()
def _give_weights(model, state, folder):
    """Numbers each of the model's values, imports them to see where each goes, and fills in ours."""
    tensors = [tensor for key, tensor in model.state_dict().items() if tensor.dim() and "dfl" not in key]
    sizes = [tensor.numel() for tensor in tensors]
    for tensor, numbers in zip(tensors, torch.arange(sum(sizes)).split(sizes), strict=True):
        tensor.copy_(numbers.view_as(tensor))
    places = archspec.import_model(save_checkpoint(model, folder / "numbered.pt")).state_dict()
    values = torch.full((sum(sizes),), torch.nan)
    for key in (key for key in state if state[key].dim()):
        values[places[key].long().flatten()] = state[key].flatten()
    for tensor, own in zip(tensors, values.split(sizes), strict=True):
        tensor.copy_(own.view_as(tensor))


@torch.no_grad()
def record(folder):
    figures = {"version": ultralytics().__version__, "parameters": {}, "outputs": {}}
    for family in FAMILIES:
        for scale in "nsmlx":
            model = peer_model(f"{family}{scale}.yaml")
            figures["parameters"][family + scale] = sum(parameter.numel() for parameter in model.parameters())
        model = peer_model(f"{family}n.yaml")
        _give_weights(model, seeded_state(archspec.load(f"{family}n").compile("cpu")), folder)
        figures["outputs"][f"{family}n"] = digest(peer_maps(model.double(), seeded_images()))
    for name in ("yolov8n-p2", "yolo26n-p2"):
        figures["parameters"][name] = sum(parameter.numel() for parameter in peer_model(f"{name}.yaml").parameters())
    return figures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        RECORDED.write_text(json.dumps(record(Path(folder)), indent=1) + "\n")
