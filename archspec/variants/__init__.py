"""A spec and what may vary go in, and its variants come out. Nothing here needs torch.

`variant.py` is one spec with its overrides. `sweeps.py` makes one for each combination of values, and `budgets.py`
searches for the one that costs a given number of parameters or MACs.
"""
