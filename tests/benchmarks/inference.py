"""`archspec.optimize` against the hand-written model run eagerly, through `torch.compile` and through ONNX Runtime.

    python -m tests.benchmarks.inference [--networks ...] [--batches 1 8] [--contenders ...] [--device cuda]

Each contender lives in a process of its own, so that none inherits another's memory or threads. They take turns in
rotating order, and a ratio is taken within each round. It needs an otherwise idle machine, and Linux or macOS.
"""

import argparse
import io
import multiprocessing
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import torch

import archspec
from archspec.inference.benchmark import peak_memory
from archspec.inference.timing import measure_latency
from archspec.verification.agreement import relative_error
from archspec.views.tabular import markdown_table
from tests.benchmarks.networks import REFERENCES, images, spread, twins

OURS = ("torch", "auto")
PEERS = ("eager", "compile", "onnxruntime")
GPU_MODES = ("compile:reduce-overhead", "compile:max-autotune")
PAUSE = 0.06  # Lets the threads of the contender before stop spinning.


def through_onnx_runtime(reference, x):
    import onnxruntime

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(reference, (x,), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options, providers=["CPUExecutionProvider"])
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def get_ready(contender, model, x):
    if contender in OURS:
        return archspec.optimize(model, x, engine=contender, dtype=x.dtype)
    model = model.to(x.dtype)
    if contender == "onnxruntime":
        return through_onnx_runtime(model, x)
    if contender.startswith("compile"):
        torch._inductor.config.freezing = True
        return torch.compile(model, mode=contender.partition(":")[2] or None)
    return model


@torch.no_grad()
def serve(pipe, contender, name, batch, folder, options):
    """Get ready, report, and then time a turn whenever asked."""
    device = torch.device(options.device)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    baseline = peak_memory(device)
    model = archspec.load(name).compile("cpu") if contender in OURS else REFERENCES[name]()
    model.load_state_dict(torch.load(folder / f"{contender in OURS}.pt", weights_only=True))
    model, x = model.eval().to(device), images(batch).to(device, getattr(torch, options.dtype))
    start = time.perf_counter()
    run = get_ready(contender, model, x)
    result = run(x)
    ready = time.perf_counter() - start
    error = relative_error(result, torch.load(folder / f"expected{batch}.pt", weights_only=True))
    pipe.send({"ready": ready, "error": error, "engine": getattr(run, "engine", "")})
    while pipe.recv():
        pipe.send(measure_latency(lambda: run(x), device, seconds=0.15).median)
    pipe.send(peak_memory(device) - baseline)


def race(context, name, batch, folder, options):
    pipes, results = {}, {}
    for contender in options.contenders:
        pipes[contender], far_end = context.Pipe()
        context.Process(target=serve, args=(far_end, contender, name, batch, folder, options)).start()
        far_end.close()
        results[contender] = {**pipes[contender].recv(), "times": []}
    order = list(options.contenders)
    for _ in range(options.rounds):
        for contender in order:
            time.sleep(PAUSE)
            pipes[contender].send(True)
            results[contender]["times"].append(pipes[contender].recv())
        order.append(order.pop(0))
    for contender, pipe in pipes.items():
        pipe.send(False)
        results[contender] |= {"peak": pipe.recv(), "median": statistics.median(results[contender]["times"])}
    return results


@torch.no_grad()
def convolution_rate(options):
    """MACs per second of a large direct convolution, at its best."""
    device, dtype = torch.device(options.device), getattr(torch, options.dtype)
    layer = torch.nn.Conv2d(256, 256, 3, padding=1).to(device, dtype, memory_format=torch.channels_last)
    x = torch.randn(64 if device.type == "cuda" else 2, 256, 56, 56)
    x = x.to(device, dtype, memory_format=torch.channels_last)
    return x.numel() * 256 * 9 / measure_latency(lambda: layer(x), device).low


def ratios(results, slower, faster):
    return [theirs / ours for theirs, ours in zip(results[slower]["times"], results[faster]["times"], strict=True)]


def report(cases, rate):
    speeds, costs, means = [], [], {}
    for (name, batch), results in cases.items():
        label = {"network": name, "batch": batch}
        row = label | {f"{contender}, ms": round(result["median"] * 1e3, 1) for contender, result in results.items()}
        best = min((peer for peer in results if peer not in OURS), key=lambda peer: results[peer]["median"])
        for title, peer, ours in (("torch over eager", "eager", "torch"), ("auto over best peer", best, "auto")):
            if peer in results and ours in results:
                row[title] = spread(ratios(results, peer, ours))
                means.setdefault(title, []).append(statistics.median(ratios(results, peer, ours)))
        if "auto" in results:
            row["auto chose"] = results["auto"]["engine"]
        if "torch" in results:
            macs = archspec.load(name).analyze().macs * batch
            row["torch, of rate"] = f"{macs / results['torch']['median'] / rate:.0%}"
        speeds.append(row)
        costs.append(
            label
            | {
                contender: f"{result['ready']:.1f} s, {result['peak'] / 1e6:.0f} MB, {result['error']:.0e}"
                for contender, result in results.items()
            }
        )
    print(f"A large convolution runs at {2 * rate / 1e9:.0f} GFLOP/s on {torch.get_num_threads()} threads.\n")
    print(markdown_table(speeds))
    for title, values in means.items():
        print(f"{title}: geometric mean {statistics.geometric_mean(values):.2f}, least {min(values):.2f}")
    print("\nTime to get ready, peak memory beyond the imports, and error against the eager float32 model:\n")
    print(markdown_table(costs))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--networks", nargs="+", choices=REFERENCES, default=list(REFERENCES))
    parser.add_argument("--batches", nargs="+", type=int, help="1 and 8; on a GPU, 1 and 64")
    parser.add_argument("--contenders", nargs="+", choices=OURS + PEERS + GPU_MODES)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    peers = PEERS[:2] + GPU_MODES if on_gpu else PEERS if options.dtype == "float32" else PEERS[:2]
    options.contenders = options.contenders or OURS + peers
    options.batches = options.batches or [1, 64 if on_gpu else 8]

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["timm", "torchvision", "archspec.api.network", "archspec.inference"])
    cases, rates = {}, []
    for name in options.networks:
        with tempfile.TemporaryDirectory() as temporary, torch.no_grad():
            folder, models = Path(temporary), twins(name)
            for is_ours, model in zip((False, True), models, strict=True):
                torch.save(model.state_dict(), folder / f"{is_ours}.pt")
            for batch in options.batches:
                torch.save(models[0](images(batch)), folder / f"expected{batch}.pt")
                cases[name, batch] = race(context, name, batch, folder, options)
        rates.append(convolution_rate(options))
    report(cases, max(rates))


if __name__ == "__main__":
    main()
