"""The main job, and every test and benchmark that needs a GPU, within ten minutes, as Markdown.

    python -m benchmarks.gpu [--device cpu]

It needs archspec's required packages, torchvision and pytest, and no network. With matplotlib it also times an epoch,
and with timm a ViT. `--device cpu` rehearses it without a GPU: the tests are then only collected, and the benchmarks
get smaller inputs.
"""

import argparse
import importlib.util
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch

ROOT = Path(__file__).parents[1]
NO_TESTS_SELECTED = 5  # pytest's exit status when all tests were left out, as those for a GPU are without one.


class Step(NamedTuple):
    title: str
    seconds: int  # That it may take.
    arguments: list[str]  # Of `python -m`.
    good_status: int = 0


def gpu_test_files():
    """Collecting only these spares the packages that the other tests import."""
    files = sorted((ROOT / "tests").rglob("test_*.py"))
    return [file.relative_to(ROOT).as_posix() for file in files if "@pytest.mark.gpu" in file.read_text("utf-8")]


def steps(device, folder):
    """Each file of tests has a process of its own, since one CUDA error spoils all later calls in a process."""
    on_gpu = device == "cuda"
    main_job = ["archspec", "compile", "specs/skip2net50.yaml", "-o", f"{folder}/skip2net50.py", "--device", device]
    yield Step("archspec compile", 60, main_job)

    files = gpu_test_files()
    for file in files:
        arguments = ["pytest", file, "-m", "gpu and not slow", "-q", "--tb=short"]
        yield Step(file, 240 // len(files), arguments, 0 if on_gpu else NO_TESTS_SELECTED)

    names = ["resnet50", "mobilenet_v2", "densenet121"] if on_gpu else ["mobilenet_v2"]
    common = ["--device", device, "--networks", *names]
    yield Step("Inference", 110, ["benchmarks.inference", *common, "--contenders", "eager", "archspec"])
    yield Step("A training step", 50, ["benchmarks.training_step", *common, "--batch", "8" if on_gpu else "2"])
    if importlib.util.find_spec("matplotlib"):  # `train` draws its curves with it.
        samples = ["--samples", "3200", "--bfloat16"] if on_gpu else ["--samples", "64"]
        yield Step("An epoch", 100, ["benchmarks.training_speed", *common, *samples])
    if importlib.util.find_spec("timm"):
        batches = ["1", "8", "32"] if on_gpu else ["1"]
        yield Step("A training step on tokens", 30, ["benchmarks.tokens", "--device", device, "--batch", *batches])


def run(step):
    """The verdict, and what the step printed."""
    command = [sys.executable, "-m", *step.arguments]
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, timeout=step.seconds, check=False)
    except subprocess.TimeoutExpired as expired:
        return f"stopped after {step.seconds} s", expired.stdout or b""
    if done.returncode == step.good_status:
        return "ok", done.stdout
    return "failed", done.stdout + done.stderr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device here; `make gpu OPTIONS='--device cpu'` rehearses")
    name = torch.cuda.get_device_name() if device == "cuda" else "No GPU"
    print(f"{name}, torch {torch.__version__}, CUDA {torch.version.cuda}, Python {platform.python_version()}")

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for step in steps(device, folder):
            start = time.perf_counter()
            verdict, printed = run(step)
            rows.append((step.title, verdict, round(time.perf_counter() - start)))
            print(f"\n### {step.title}\n\n```text\n{printed.decode(errors='replace').strip()}\n```", flush=True)
    print("\n| Step | Result | Seconds |\n|---|---|--:|")
    for title, verdict, seconds in rows:
        print(f"| {title} | {verdict} | {seconds} |")
    sys.exit(any(verdict != "ok" for _, verdict, _ in rows))


if __name__ == "__main__":
    main()
