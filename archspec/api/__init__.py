"""What users call from Python: thin functions over the packages below, which import torch only when they need it.

`loading.py` turns a file, a text or a model into a `network.py` Network, or into a `model.py` Model, which has weights.
`comparison.py`, `budget.py` and `studies.py` take several networks. Each file imports only those named before it here:
`analysis`, `benchmark`, `trial`, `model`, `network`, `onnx_network`, `loading`, `comparison`, `budget`, `studies`.
"""
