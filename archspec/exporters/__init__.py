"""A network as a file that needs no archspec: Python, ONNX or a `torch.export` program."""

from archspec.exporters.formats import Export, check_target, export

__all__ = ["Export", "check_target", "export"]
