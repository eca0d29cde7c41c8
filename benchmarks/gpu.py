"""Every test and benchmark that needs a GPU, within ten minutes, as Markdown for docs/performance.md.

    python -m benchmarks.gpu

`--device cpu` rehearses the benchmarks without one.
"""

import argparse
import platform
import subprocess
import sys
import time

import torch

NETWORKS = ["--networks", "resnet50", "mobilenet_v2", "densenet121"]

# The title, the seconds that it may take, and the module with its arguments. The seconds add up to 570.
STEPS = [
    ("Tests", 150, ["pytest", "-m", "gpu", "-q", "--tb=short"]),
    ("Inference", 150, ["benchmarks.inference", *NETWORKS, "--contenders", "eager", "archspec"]),
    ("A training step", 60, ["benchmarks.training_step", *NETWORKS]),
    ("A training step on tokens", 60, ["benchmarks.tokens"]),
    ("An epoch", 150, ["benchmarks.training_speed"]),
]


def run(arguments, seconds):
    """The verdict, and what the step printed."""
    try:
        done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired as expired:
        return f"stopped after {seconds} s", (expired.stdout or b"").decode(errors="replace")
    printed = (done.stdout + done.stderr * bool(done.returncode)).decode(errors="replace")
    return "failed" if done.returncode else "ok", printed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device here")
    name = torch.cuda.get_device_name() if device == "cuda" else "No GPU"
    print(f"{name}, torch {torch.__version__}, CUDA {torch.version.cuda}, Python {platform.python_version()}")
    rows = []
    for title, seconds, arguments in STEPS if device == "cuda" else STEPS[1:]:
        start = time.perf_counter()
        verdict, printed = run(arguments if arguments[0] == "pytest" else [*arguments, "--device", device], seconds)
        rows.append((title, verdict, round(time.perf_counter() - start)))
        print(f"\n### {title}\n\n```text\n{printed.strip()}\n```", flush=True)
    print("\n| Step | Result | Seconds |\n|---|---|--:|", *(f"| {a} | {b} | {c} |" for a, b, c in rows), sep="\n")
    sys.exit(any(verdict != "ok" for _, verdict, _ in rows))


if __name__ == "__main__":
    main()
