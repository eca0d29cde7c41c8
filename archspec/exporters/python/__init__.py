"""Turns a graph into the text of a Python module that a person might have written, and that needs only torch.

`source.py` runs these steps in order.

1. `units.py` decides how each scope is written: as a layer, a container, a class, or statements in a `forward`.
2. `instances.py` gives each use of a class its `submodules.py` and its `forward.py`, with every value known.
   `variables.py`, `loops.py` and `formulas.py` write parts of a `forward`.
3. `classes.py` lets the uses of one block share a class. `constructors.py` writes its `__init__`, whose
   `signatures.py` takes what differs between the uses, and whose `comprehensions.py` build loops.
4. `printer.py` breaks the code into lines, and `library.py` adds the `containers.py` and layers that it needs.
   Those are copied as they stand in `backend/`, without passing through the printer.
"""

from archspec.exporters.python.source import load_source, python_source

__all__ = ["load_source", "python_source"]
