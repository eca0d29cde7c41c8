"""From a graph to a torch.fx module.

`lowering` names the torch layer for each op, and `module` puts the layers at their paths and writes the calls between
them. The layers that torch lacks are in `layers`, `variants`, `tokens`, `sequences` and `formula`, and the checks at
a module's entry in `boundary` and `sizes`. Pickles name those classes, so they stay where they are. `plugins` makes
an op of a user's module.
"""
