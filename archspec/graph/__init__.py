"""The flat graph that a spec expands to, which everything after the language reads.

`graph` holds the nodes in execution order, and `scope` the tree of layers that gives them their paths. `sizes` says how
their shapes follow the input's size, and `ids` which inputs hold integers. `parts` cuts one layer out as a graph of
its own, and `record` keeps a graph as plain data for a pickle.
"""
