"""A network as a file that needs no archspec: Python, ONNX or a `torch.export` program."""

from archspec.exporters.formats import Proof, check_format, export

__all__ = ["Proof", "check_format", "export"]
