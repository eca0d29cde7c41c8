"""Turns other tools' models into specs and weights, and checks that the two compute the same.

`sources.py` finds the model that a text such as `timm:resnet18` names, in `libraries/`, in a `python_file.py` or in an
ONNX file. `pipeline.py` then runs the steps: `pytorch/` gives a `trace.py`, a flat list of our ops; `recovery/` writes
that as a spec; and `pytorch/check.py` compares the spec with the model. `notes.py` says what the spec leaves out.
`transfer.py` carries a model's weights over to a spec, whether it was imported or written by hand.
"""
