"""`archspec.optimize` against ONNX Runtime, OpenVINO and the hand-written model, at equal precision and threads.

    python -m benchmarks.inference --all
    python -m benchmarks.inference [--others] [--dtype bfloat16] [--device cuda] [--networks ...]

Each contender lives in a process of its own, so that none inherits another's memory or threads. They take turns in
rotating order, and a ratio is taken within each round. It needs an otherwise idle machine, and Linux.
"""

import argparse
import importlib
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch

import archspec
from archspec.inference.timing import measure_latency, peak_memory
from archspec.verification import full_precision, random_inputs, relative_error
from archspec.views.tabular import markdown_table
from benchmarks.networks import OTHERS, REFERENCES, hand_written, network_of, spread, with_random_weights

OURS = {"archspec": None, "torch": "torch", "auto": "auto"}  # With their engines.
PEERS = ("onnxruntime", "openvino", "eager", "compile", "compile:reduce-overhead", "compile:max-autotune")
NAMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "eager": "Eager", "archspec": "Ours"}
PAUSE = 0.04  # Lets the threads of the contender before stop spinning.


def images(name, batch):
    return random_inputs([network_of(name).graph.inputs[0].shape], batch, seed=batch)[0]


@torch.no_grad()
def prepare(name, folder):
    """Writes our weights, and the hand-written model as a pickle."""
    network = network_of(name)
    ours = with_random_weights(network.compile("cpu"), images(name, 1))
    torch.save(ours.state_dict(), folder / f"{name}.ours.pt")
    theirs = hand_written(name)
    theirs = ours if theirs is None else with_random_weights(theirs, images(name, 1))
    torch.save(theirs, folder / f"{name}.theirs.pt")


def export(name, folder):
    """Writes the peers' file with torch's own exporter."""
    model, x = torch.nn.Sequential(load("eager", name, folder)).eval(), images(name, 1)
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
        torch.onnx.export(model, (x,), folder / f"{name}.onnx", **options)


def through_onnx_runtime(path, x, dtype):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_free_dimension_override_by_name("batch", len(x))
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def through_openvino(path, x, dtype):
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(list(x.shape))
    # Left to itself, it takes bfloat16 wherever the processor has that.
    precision = "f32" if dtype == torch.float32 else "bf16"
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    request = core.compile_model(model, "CPU", {**settings, "PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    return lambda x: torch.from_numpy(request.infer([x.numpy()], share_inputs=True)[0])


def load(contender, name, folder):
    if contender not in OURS:
        return torch.load(folder / f"{name}.theirs.pt", weights_only=False)
    model = network_of(name).compile("meta")
    model.load_state_dict(torch.load(folder / f"{name}.ours.pt", weights_only=True), assign=True)
    return model.eval()


def get_ready(contender, model, path, x, dtype):
    if contender in OURS:
        return archspec.optimize(model, x, engine=OURS[contender], dtype=dtype)
    if contender in ("onnxruntime", "openvino"):
        return (through_openvino if contender == "openvino" else through_onnx_runtime)(path, x, dtype)
    run = model.to(dtype)
    if contender.startswith("compile"):
        torch._inductor.config.freezing = True
        run = torch.compile(run, mode=contender.partition(":")[2] or None)
    return lambda x: run(x.to(dtype))


def resident_memory():
    """The bytes that the process has allocated and touched. The libraries' own pages of code do not count."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1])


@torch.no_grad()
def serve(pipe, contender, name, batch, options):
    """Get ready, report, and then time a turn whenever asked. Every contender has the model in torch loaded."""
    device = torch.device(options.device)
    torch.backends.cudnn.benchmark = True
    model, x = load(contender, name, options.folder).to(device), images(name, batch).to(device)
    if contender in ("onnxruntime", "openvino"):  # No contender's import counts towards its time or memory.
        sys.modules["openvino_telemetry"] = None  # It is optional, and would report over the network.
        importlib.import_module(contender)
    held, baseline, start = resident_memory(), peak_memory(device), time.perf_counter()
    with full_precision(device):
        run = get_ready(contender, model, options.folder / f"{name}.onnx", x, getattr(torch, options.dtype))
        result = run(x)
        figures = {"ready": time.perf_counter() - start, "peak": peak_memory(device) - baseline}
        figures["kept"] = resident_memory() - held
        expected = load(contender, name, options.folder)(x[-1:].cpu())
        first = [next(iter(each.values())) if isinstance(each, dict) else each for each in (result, expected)]
        pipe.send(figures | {"error": relative_error(first[0][-1:], first[1]), "engine": getattr(run, "engine", "")})
        while pipe.recv():
            pipe.send(measure_latency(lambda: run(x), device, seconds=0.1, least=2).median)


def race(context, name, batch, options):
    pipes, results = {}, {}
    for contender in options.contenders:
        pipes[contender], far_end = context.Pipe()
        context.Process(target=serve, args=(far_end, contender, name, batch, options), daemon=True).start()
        far_end.close()
        results[contender] = {**pipes[contender].recv(), "times": []}
    order = list(options.contenders)
    for turn in range(options.rounds):
        for contender in order:
            if contender != "eager" or turn < 2 or options.device == "cuda":  # On the CPU it is never the best.
                time.sleep(PAUSE)
                pipes[contender].send(True)
                results[contender]["times"].append(pipes[contender].recv())
        order.append(order.pop(0))
    for contender, pipe in pipes.items():
        pipe.send(False)
        results[contender]["median"] = statistics.median(results[contender]["times"])
    return results


def report(cases, options):
    """Prints a table and a line, as docs/speed.md holds them."""
    ours = next(each for each in options.contenders if each in OURS)
    rows, ratios, over_eager = [], [], []
    for (name, batch), results in cases.items():
        if results[ours]["engine"] == "eager":
            sys.exit(f"{name} ran untuned")
        best = min((peer for peer in results if peer not in OURS), key=lambda peer: results[peer]["median"])
        turns = [theirs / mine for theirs, mine in zip(results[best]["times"], results[ours]["times"], strict=False)]
        ratios.append(statistics.median(turns))
        row = {"Network": name, "Batch": batch}
        row |= {f"{NAMES.get(each, each)}, ms": f"{result['median'] * 1e3:.3g}" for each, result in results.items()}
        row |= {"Speed over the best peer": spread(turns), "Ready, s": f"{results[ours]['ready']:.1f}"}
        for title, contender in (("MB kept / peak", ours), ("ONNX Runtime's", "onnxruntime")):
            if contender in results:
                row[title] = " / ".join(f"{results[contender][key] / 1e6:.0f}" for key in ("kept", "peak"))
        if "eager" in results:
            over_eager.append(results["eager"]["median"] / results[ours]["median"])
        rows.append(row)
    errors = (
        f"{max(case[each]['error'] for case in cases.values()):.0e} ({NAMES.get(each, each)})"
        for each in results
        if each != "eager"
    )
    beyond = f"; over eager, {statistics.geometric_mean(over_eager):.1f}" if over_eager else ""
    print(markdown_table(rows).rstrip(), end="\n\n")
    print(f"Geometric mean **{statistics.geometric_mean(ratios):.2f}**, least {min(ratios):.2f}{beyond}.")
    print(f"Largest error: {', '.join(errors)}.\n", flush=True)


def measure(context, options):
    on_gpu = options.device == "cuda"
    peers = PEERS[1:2] if options.dtype == "bfloat16" else PEERS[:2] if options.others else PEERS[:3]
    options.contenders = options.contenders or ["archspec", *(["eager", PEERS[4]] if on_gpu else peers)]
    cases = {}
    for name in options.networks or (OTHERS if options.others else REFERENCES):
        if not (options.folder / f"{name}.theirs.pt").exists():
            prepare(name, options.folder)
        if set(PEERS[:2]) & set(options.contenders) and not (options.folder / f"{name}.onnx").exists():
            export(name, options.folder)
        usual = [1, 64] if on_gpu else OTHERS[name].batches if name in OTHERS else [1, 8]
        for batch in options.batches or usual:
            cases[name, batch] = race(context, name, batch, options)
    report(cases, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--all", action="store_true", help="the five networks, the others, and the five in bfloat16")
    parser.add_argument("--others", action="store_true", help="other networks and sizes than the five")
    parser.add_argument("--networks", nargs="+", help="these, which may be any bundled specs")
    parser.add_argument(
        "--batches", nargs="+", type=int, help="1 and 8, or each other network's own; on a GPU, 1 and 64"
    )
    parser.add_argument("--contenders", nargs="+", choices=[*OURS, *PEERS], help="the first of ours is judged")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="keeps the models' files for the next run")
    options = parser.parse_args()
    context = multiprocessing.get_context("forkserver")
    libraries = ["timm", "torchvision", "archspec.api.network", "archspec.inference", "benchmarks.networks"]
    context.set_forkserver_preload(libraries)
    with tempfile.TemporaryDirectory() as temporary:
        options.folder = options.folder or Path(temporary)
        options.folder.mkdir(parents=True, exist_ok=True)
        for changes in [{}, {"others": True}, {"dtype": "bfloat16"}] if options.all else [{}]:
            measure(context, argparse.Namespace(**vars(options) | changes))


if __name__ == "__main__":
    main()
