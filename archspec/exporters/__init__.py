"""A network as a file that needs no archspec: Python, ONNX or a `torch.export` program.

`formats.export` picks `python_file`, `onnx_file` or `program_file` by the file's suffix. Each writes the file, with
`python/` or `onnx/` doing the translation, then runs it beside the module. The file is kept only if they agree.
"""

from archspec.exporters.formats import Export, check_target, export, is_python

__all__ = ["Export", "check_target", "export", "is_python"]
