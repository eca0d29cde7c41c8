"""Turns an ONNX file into a spec and its weights. It needs the `onnx` extra.

`pipeline.py` runs these steps in order. `own_export.py` skips them for a file that archspec wrote.

1. `loader.py` opens the file, and `reader.py` gives its nodes as plain data (`model.py`), with `constants.py` folded.
2. `fusion.py` rejoins the layers that exporters write as several nodes, and `interface.py` settles the inputs' shapes.
3. `hierarchy.py` finds the modules that the nodes belong to.
4. `interpreter.py` runs each node as torch calls inside those modules, which the PyTorch importer records as a trace.
   `operators.py` has the table, and `calls.py` is what an operator gets.
5. `checks.py` compares each node, and then the finished spec, with ONNX Runtime.

`outline.py` gives the spec alone, for a table or a diagram.
"""
