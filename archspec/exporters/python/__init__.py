"""A graph as Python that a person might have written.

`parts` gives each scope a form. `instances` turns every use of a block into its layers (`terms`) and its `forward`.
`classes` lets the uses of one block share a class, whose `constructor` takes as `parameters` what differs between them.
"""

from archspec.exporters.python.source import load_source, python_source

__all__ = ["load_source", "python_source"]
