"""Detection: `decoding.py` turns the maps of `detect` into boxes, `assignment.py` and `loss.py` train them, and
`metrics.py` scores them. `task.py` joins these into the task.
"""
