"""The engines. Each turns a rewritten `Program` and an example into something that runs it.

`in_torch.py` runs it layer by layer, on any device, and `cuda_graph.py` replays such a run on a GPU. `native.py`
generates machine code for a CPU. `inductor.py` and `onnx_runtime.py` hand it to `torch.compile` and to ONNX Runtime.
"""
