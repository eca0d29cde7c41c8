"""Four tasks on real data, each trained by `net.train` and by a plain PyTorch loop with the same recipe.

    python -m benchmarks.training_tasks [FASHION_MNIST_FOLDER] [--tasks ...] [--seeds 1] [--device cuda]

The plain loop has a hand-written model or torchvision's, in float32, and keeps its best epoch too. scikit-learn and
scikit-image score both sides, ours by what `predict` gives.
"""

import argparse
import copy
import functools
import gzip
import statistics
import sys
import tempfile
from pathlib import Path

import numpy
import skimage
import torch
import torchvision
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from sklearn import metrics
from sklearn.datasets import load_sample_images
from torch import nn
from torch.nn import functional

import archspec
from archspec.views.tabular import markdown_table

SPLITS = ("train", "val", "test")


def garments(folder, split):
    """Validation scenes are made of other training pictures than the training scenes are."""
    prefix = "t10k" if split == "test" else "train"
    read = (
        gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes()) for name in ("images-idx3", "labels-idx1")
    )
    images, labels = (
        numpy.frombuffer(data, numpy.uint8, offset=skip) for data, skip in zip(read, (16, 8), strict=True)
    )
    part = {"train": slice(50_000), "val": slice(50_000, None), "test": slice(None)}[split]
    return images.reshape(-1, 28, 28)[part], labels[part]


def scenes(folder, split, count, side=48):
    """Two garments on noise. The mask has 0 for the ground, then T-shirts, trousers, sneakers and bags."""
    (images, labels), generator = garments(folder, split), numpy.random.default_rng(SPLITS.index(split))
    kinds = numpy.array([1, 2, 0, 0, 0, 0, 0, 3, 4, 0], numpy.uint8)[labels]
    images, kinds = images[kinds > 0], kinds[kinds > 0]
    x, y = generator.integers(0, 60, (count, side, side), numpy.uint8), numpy.zeros((count, side, side), numpy.uint8)
    for index in range(2 * count):
        top, left = generator.integers(0, side - 27, 2)
        place, covered = (index // 2, slice(top, top + 28), slice(left, left + 28)), images[index] > 30
        x[place][covered], y[place][covered] = images[index][covered], kinds[index]
    return x[:, None], y


def turned(folder, split, count):
    angles = numpy.random.default_rng(SPLITS.index(split)).uniform(-60, 60, count)
    pairs = zip(garments(folder, split)[0], angles, strict=False)
    x = [numpy.array(Image.fromarray(image).rotate(angle, Image.Resampling.BILINEAR)) for image, angle in pairs]
    return numpy.stack(x)[:, None], angles[:, None].astype(numpy.float32)


def photographs(split, scale=3):
    """Small and sharp pairs in grey: patches to train and validate on, and whole photographs to test on."""
    names = {
        "train": "brick chelsea coins grass gravel moon rocket text",
        "val": "clock",
        "test": "astronaut camera coffee",
    }
    arrays = [getattr(skimage.data, name)() for name in names[split].split()]
    pairs, generator = [], numpy.random.default_rng(0)
    for array in arrays + load_sample_images().images * (split == "train"):
        sharp = Image.fromarray(array).convert("L")
        sharp = sharp.crop(
            (0, 0, 396, 396) if split == "test" else (0, 0, *(side // scale * scale for side in sharp.size))
        )
        small, sharp = numpy.array(sharp.resize([side // scale for side in sharp.size])), numpy.array(sharp)
        for _ in range(0 if split == "test" else 160):
            top, left = (generator.integers(side - 15) for side in small.shape)
            large = sharp[scale * top : scale * (top + 16), scale * left : scale * (left + 16)]
            pairs.append((small[top : top + 16, left : left + 16], large))
        pairs += [(small, sharp)] * (split == "test")
    return tuple(numpy.stack(each)[:, None] for each in zip(*pairs, strict=True))


def block(inputs, outputs, stride=1):
    return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


class UNet(nn.Module):
    def __init__(self, widths=(8, 16, 32, 64), classes=5):
        super().__init__()
        twice = lambda inputs, outputs: nn.Sequential(*block(inputs, outputs), *block(outputs, outputs))  # noqa: E731
        self.down = nn.ModuleList(map(twice, (1, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(twice(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x):
        skips = []
        for level in self.down:
            skips.append(x := level(functional.max_pool2d(x, 2) if skips else x))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], 1))
        return self.head(x)


def psnr(truth, pictures):
    pairs = zip(truth / 255, pictures.clip(0, 1), strict=True)
    return numpy.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs])


def classification(folder):
    """Wide enough for bfloat16, or for the generated kernels in float32."""

    def model():
        net = torchvision.models.resnet18(num_classes=10)
        net.conv1, net.layer3, net.layer4 = nn.Conv2d(1, 64, 7, 2, 3, bias=False), nn.Identity(), nn.Identity()
        net.fc = nn.Linear(128, 10)
        for layer in net.modules():  # The spec starts from torch's defaults, and torchvision from larger kernels.
            if isinstance(layer, nn.Conv2d):
                layer.reset_parameters()
        return net

    splits = (garments(folder, split) for split in SPLITS)
    return {
        "net": archspec.load("resnet18", {"depths": [2, 2, 0, 0]}, [1, 28, 28]),
        "model": model,
        "data": [
            (x[:count, None].copy(), y[:count].copy()) for (x, y), count in zip(splits, (6400, 500, 5000), strict=True)
        ],
        "recipe": {"epochs": 3, "batch_size": 64, "learning_rate": 0.002},
        "loss": lambda output, labels: functional.cross_entropy(output, labels.long()),
        "read": (lambda output: output.argmax(1), lambda result: result["classes"][0]["index"]),
        "metric": ("top-1, %", lambda truth, labels: 100 * metrics.accuracy_score(truth, labels)),
    }


def segmentation(folder):
    return {
        "net": archspec.load("unet", {"width": 8, "depth": 3}, [1, 48, 48]),
        "model": UNet,
        "data": [scenes(folder, split, count) for split, count in zip(SPLITS, (1000, 100, 300), strict=True)],
        "recipe": {"epochs": 6, "batch_size": 8, "learning_rate": 0.005},
        "loss": lambda output, masks: functional.cross_entropy(output, masks.long()),
        "read": (lambda output: output.argmax(1), lambda result: result["mask"]),
        "metric": (
            "mIoU, %",
            lambda truth, masks: 100 * metrics.jaccard_score(truth.ravel(), masks.ravel(), average="macro"),
        ),
    }


def regression(folder):
    layers = ", ".join(f"conv_bn: {{out: {width}, kernel: 3, stride: 2}}" for width in (16, 32, 64))
    return {
        "net": archspec.loads(f"name: angle\ninput: [1, 28, 28]\nlayers: [{layers}, flatten, linear: 1]"),
        "model": lambda: nn.Sequential(
            *block(1, 16, 2), *block(16, 32, 2), *block(32, 64, 2), nn.Flatten(), nn.Linear(1024, 1)
        ),
        "data": [turned(folder, split, count) for split, count in zip(SPLITS, (12_000, 1000, 2000), strict=True)],
        "recipe": {"epochs": 6, "batch_size": 64, "learning_rate": 0.003},
        "loss": lambda output, angles: functional.mse_loss(output, angles / 35),
        "read": (lambda output: 35 * output, lambda result: list(result["values"].values())),
        "metric": ("MAE, degrees", metrics.mean_absolute_error),
    }


def restoration(_):
    def model():
        convolutions = [nn.Conv2d(1, 64, 5, 1, 2), nn.Tanh(), nn.Conv2d(64, 32, 3, 1, 1), nn.Tanh()]
        return nn.Sequential(*convolutions, nn.Conv2d(32, 9, 3, 1, 1), nn.PixelShuffle(3))

    data = list(map(photographs, SPLITS))
    (small, sharp), mean, std = data[-1], data[0][0].mean() / 255, data[0][0].std() / 255
    bicubic = numpy.stack([Image.fromarray(picture[0]).resize(sharp.shape[2:]) for picture in small])[:, None]
    return {
        "net": archspec.load("espcn", input=[1, 16, 16]),
        "model": model,
        "data": data,
        "recipe": {"epochs": 20, "batch_size": 16, "learning_rate": 0.003},
        "loss": lambda output, pictures: functional.mse_loss(output, (pictures / 255 - mean) / std),
        "read": (lambda output: output * std + mean, lambda result: result["output"]),
        "metric": ("PSNR, dB", psnr),
        "bicubic": f"{psnr(sharp, bicubic / 255):.2f}",
    }


def plain(case, seed, device):
    """What the best epoch gives on the test split."""
    torch.manual_seed(seed)
    (x, y), (x_val, y_val), (x_test, _) = (
        [torch.from_numpy(each).to(device) for each in pair] for pair in case["data"]
    )
    x, x_val, x_test = ((each - x.float().mean()) / x.float().std() for each in (x, x_val, x_test))
    model, (epochs, batch_size, rate), kept = case["model"]().to(device), case["recipe"].values(), []
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * -(-len(x) // batch_size))
    for _ in range(epochs):
        model.train()
        for indexes in torch.randperm(len(x), device=device).split(batch_size):
            optimizer.zero_grad()
            case["loss"](model(x[indexes]), y[indexes]).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            kept.append((case["loss"](model.eval()(x_val), y_val).item(), copy.deepcopy(model)))
    with torch.no_grad():
        return case["read"][0](min(kept, key=lambda pair: pair[0])[1](x_test)).cpu().numpy()


def ours(case, seed, device, **more):
    with tempfile.TemporaryDirectory() as folder:
        (x, y), (x_val, y_val), (x_test, _) = case["data"]
        numpy.savez(data := Path(folder, "data.npz"), x_train=x, y_train=y, x_val=x_val, y_val=y_val)
        model = case["net"].train(data, Path(folder, "run"), seed=seed, device=device, **case["recipe"], **more)
        return numpy.array(list(map(case["read"][1], model.predict(x_test))))


def main():
    cases = {case.__name__: case for case in (classification, segmentation, regression, restoration)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--tasks", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    options, rows = parser.parse_args(), []
    for name in options.tasks:
        case = cases[name](options.folder)
        title, metric = case["metric"]
        row = {"Task": name, "Network": case["net"].name, "Metric": title}
        sides = {"Plain loop": plain, "archspec": ours}
        if name == "classification":
            sides["archspec, float32"] = functools.partial(ours, mixed_precision=False)
        for side, train in sides.items():
            scores = [metric(case["data"][-1][1], train(case, seed, options.device)) for seed in range(options.seeds)]
            row[side] = f"{statistics.mean(scores):.2f}" + (f" ± {statistics.stdev(scores):.2f}" if scores[1:] else "")
            print(name, side, *(f"{score:.2f}" for score in scores), file=sys.stderr)
        rows.append(row | {"Bicubic": case.get("bicubic")})
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
