"""Runs exported files as docs/export.md says, in a process that cannot import archspec. This file is its program."""

import json
import runpy
import subprocess
import sys
import traceback
from pathlib import Path

import safetensors.torch
import torch


class Outsider:
    """One process for many files, since importing torch takes seconds."""

    def __enter__(self):
        command = [sys.executable, "-I", __file__]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def run(self, path, network, model, inputs):
        """The file's outputs in eval mode, by name. Python is given the model's weights, and then also trained."""
        named = {node.path: x for node, x in zip(network.graph.inputs, inputs, strict=True)}
        torch.save(named, path.with_suffix(".inputs"))
        if path.suffix == ".py":
            network.save_weights(model, path.with_suffix(".safetensors"))
        print(json.dumps(str(path)), file=self.process.stdin, flush=True)
        if failure := json.loads(self.process.stdout.readline()):
            raise RuntimeError(failure)
        return torch.load(path.with_suffix(".outputs"), weights_only=True)


def by_name(result):
    return result if isinstance(result, dict) else {"out": result}


def run_python(path, inputs):
    names = runpy.run_path(str(path))
    model = names[names["__all__"][0]]()
    model.load_state_dict(safetensors.torch.load_file(path.with_suffix(".safetensors")))
    with torch.no_grad():
        outputs = model.eval()(*inputs.values())
    trained = by_name(model.train()(*(x[:2] for x in inputs.values())))
    sum(tensor.sin().sum() for tensor in trained.values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    return outputs


def run_onnx(path, inputs):
    import onnx
    import onnxruntime

    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    arrays = session.run(None, {name: x.numpy() for name, x in inputs.items()})
    return {output.name: torch.from_numpy(array) for output, array in zip(session.get_outputs(), arrays, strict=True)}


def run_program(path, inputs):
    with torch.no_grad():
        return torch.export.load(path).module()(*inputs.values())


def serve():
    sys.modules["archspec"] = None  # Importing it, or anything in it, now raises.
    for line in sys.stdin:
        path, failure = Path(json.loads(line)), None
        try:
            run = {".py": run_python, ".onnx": run_onnx, ".pt2": run_program}[path.suffix]
            outputs = run(path, torch.load(path.with_suffix(".inputs"), weights_only=True))
            torch.save(by_name(outputs), path.with_suffix(".outputs"))
        except Exception:
            failure = traceback.format_exc()
        print(json.dumps(failure), flush=True)


if __name__ == "__main__":
    serve()
