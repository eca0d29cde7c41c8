"""Each task's targets: how they are read and checked, counted, fitted to the input, and drawn.

`task_choice.py` decides the task where the layout and the recipe do not. Its function in `registry.py` then turns
the sources into `Targets` (`base.py`): `labels.py`, `masks.py`, `images.py` or `boxes.py`. A new task adds a subclass
of that, and a line in the registry.
"""
