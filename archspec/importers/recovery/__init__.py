"""Turns a trace, a flat list of ops, into the text of a spec that reads as if it were written by hand.

`spec.py` runs these steps in order. All but the first and the last two work on one tree of layers (`tree.py`).

1. `bundles.py` joins tensors that travel together, so that every op and module takes one thing and gives one.
2. `hierarchy.py` nests the ops as the model's modules do, with the `fields.py` of each. On the way, `branches.py`
   gives joins their branches, and `standard_blocks.py` finds `conv_bn` and its like.
3. `blocks.py` chooses the modules that become blocks. For each, from the innermost out, `references.py` adds `from`,
   `loops.py` finds loops, `names.py` settles the names, and `templates.py` lays the uses over each other.
4. `levels.py` makes loops of a U-Net's levels.
5. `writer.py` gives lists and mappings, with the `params.py` that the uses of a block need, and the `defaults.py`.
6. `yaml_text.py` breaks them into lines.
"""

from archspec.importers.recovery.names import legal_name
from archspec.importers.recovery.spec import spec_text

__all__ = ["legal_name", "spec_text"]
