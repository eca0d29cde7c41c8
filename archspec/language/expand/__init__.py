"""From a `Spec` to its graph, by running its layers on shapes. `expansion` holds the entry functions.

1. `rounds` runs the spec, and again if it used something that shows only at the end, such as `$runs`.
2. `expander` runs lists of layers with their modifiers and loops. It grows the `tree` of scopes and the `nodes`.
3. `bodies` hands each layer's body to `calls` (then `op_calls`), `constructs`, `heads` or `subnetworks`.
4. On the way, `values` evaluates expressions in their `frames`, `references` finds tensors by path or by one of the
   `strides`, and `deferred_edits` finds the edits that are aimed at this place.
5. `outputs` makes the graph and refuses what reaches no output, and `edit_counts` what reaches no layer.

After a mistake the tensor is unknown, what depends on it is skipped, and the rest goes on.
"""

from archspec.language.expand.expansion import Expansion, Findings, check_file, files_read, load_file, load_text

__all__ = ["Expansion", "Findings", "check_file", "files_read", "load_file", "load_text"]
