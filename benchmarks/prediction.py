"""`archspec predict` on photographs, against the plain module on one picture at a time, each decoded in full.

    python -m benchmarks.prediction [--sets 500x640x480 100x4000x3000] [--released FOLDER]

Both are timed as commands, with their start. `--released` names a checkout of another version, to time that instead.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from skimage import data

from archspec.views.tabular import markdown_table

WEIGHTS = """
import sys, archspec
net = archspec.load("resnet18")
steps = archspec.Preprocessing(mean=(0.5,) * 3, std=(0.25,) * 3, size=(224, 224), resize=(256, 256))
net.save_weights(net.compile("cpu"), sys.argv[1], steps)
"""
PLAIN = """
import pathlib, sys, torch, torchvision
from PIL import Image
model, prepare = torchvision.models.resnet18().eval(), torchvision.models.ResNet18_Weights.DEFAULT.transforms()
with torch.no_grad():
    for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
        print(model(prepare(Image.open(path).convert("RGB"))[None]).softmax(1).topk(5))
"""


def write_photographs(folder, count, size):
    folder.mkdir()
    for index, photograph in enumerate((data.astronaut, data.coffee, data.chelsea, data.rocket)):
        Image.fromarray(photograph()).resize(size, Image.Resampling.BICUBIC).save(folder / f"{index}.jpg", quality=92)
    for index in range(4, count):
        (folder / f"{index}.jpg").hardlink_to(folder / f"{index % 4}.jpg")


def seconds(*arguments, **options):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, **options)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=["500x640x480", "100x4000x3000"], help="Count, width and height.")
    parser.add_argument("--released", type=Path)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch, "resnet18.safetensors")
        seconds("-c", WEIGHTS, weights, cwd=options.released)  # An older version cannot read a newer one's.
        for name in options.sets:
            count, width, height = map(int, name.split("x"))
            write_photographs(folder := Path(scratch, name), count, (width, height))
            command = ("-m", "archspec", "predict", "resnet18", "--weights", weights, folder, "--device", "cpu")
            ours = seconds(*command)
            theirs = seconds(*command, cwd=options.released) if options.released else seconds("-c", PLAIN, folder)
            title = f"{count} of {width}x{height}"
            rows.append({"JPEGs": title, "Seconds": f"{ours:.1f}", "Times as fast": f"{theirs / ours:.1f}"})
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
