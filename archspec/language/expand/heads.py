"""Heads, the further outputs of a network."""

from archspec.diagnostics import error
from archspec.graph.graph import MAIN_OUTPUT, Output
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.bundles import single
from archspec.language.expand.expander import Expander, Head
from archspec.language.expand.frames import UNKNOWN, Frame
from archspec.language.spec.keywords import HeadFields
from archspec.language.spec.syntax import Construct


def run_head(expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    if len(expander.context.networks) > 1:
        return tensor  # The heads of a spec that runs as a layer are left out.
    scope.kind = "head"
    fields = expander.values.fields(written.key, HeadFields, written.fields, frame, tensor, scope.position)
    name = _output_name(scope)
    if name in expander.heads:
        hint = "give each head its own `name`; a block that is called twice goes inside two named heads"
        raise error(scope.position, f"two heads are named `{name}`", hint)
    training_only = fields.training_only or in_training_head(expander, scope)
    # It is entered now, so that it comes before the heads inside it.
    expander.heads[name] = Head(scope, Output(name, UNKNOWN, training_only))
    output = expander.sequence(written.layers, scope, frame, tensor)
    node = single(expander.nodes, output, "a head gives one tensor, but this ends in", scope.position)
    expander.heads[name] = Head(scope, Output(name, node, training_only, fields.loss_weight))
    return tensor


def in_training_head(expander: Expander, scope: Scope) -> bool:
    outer = (each for each in scope.lineage() if each is not scope and each.kind == "head")
    return any(expander.heads[_output_name(head)].output.training_only for head in outer)


def _output_name(scope: Scope) -> str:
    """The head's own name, and then the number of each pass that it is in: `stage.1.aux` gives `aux.1`."""
    lineage = list(scope.lineage())
    own = next(each.name for each in lineage if not each.name.isdigit())
    if own == MAIN_OUTPUT:
        raise error(scope.position, f"a head cannot be named `{MAIN_OUTPUT}`: that is the main output")
    # A branch's number counts as written, and a pass's does not.
    passes = [each.name for each in reversed(lineage) if each.name.isdigit() and each.naming != "written"]
    return ".".join([own, *passes])
