"""Runs the body of a layer, by what it is."""

from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.bundles import pick
from archspec.language.expand.calls import run_call
from archspec.language.expand.constructs import run_branches, run_dense_block, run_group, run_split
from archspec.language.expand.expander import Expander
from archspec.language.expand.frames import UNKNOWN, DependentError, Frame
from archspec.language.expand.heads import run_head
from archspec.language.expand.subnetworks import run_subnetwork
from archspec.language.spec.syntax import Body, Call, Construct, Invalid, Pick, Reuse, Subnetwork

_CONSTRUCTS = {"layers": run_group, "dense_block": run_dense_block, "split": run_split, "head": run_head}


def run_body(expander: Expander, scope: Scope, body: Body, frame: Frame, tensor: Tensors) -> Tensors:
    match body:
        case Call():
            return run_call(expander, scope, body, frame, tensor)
        case Construct():
            run = run_branches if body.type.form == "branches" else _CONSTRUCTS[body.key]
            return run(expander, scope, body, frame.inside(scope), tensor)
        case Reuse():
            return _reuse(expander, scope, expander.references.layer(body.target, frame, tensor), tensor)
        case Pick():
            scope.kind = "pick"
            member = expander.values.evaluate(body.member, frame, tensor)
            return pick(expander.nodes, tensor, member, scope.position)
        case Subnetwork():
            return run_subnetwork(expander, scope, body, frame, tensor)
        case Invalid():
            raise DependentError
    return tensor  # A lone `from`.


def _reuse(expander: Expander, scope: Scope, target: Scope, tensor: Tensors) -> Tensors:
    """Run the target's text again, rather than copy its nodes: a `from` in it must still read what it names."""
    tree = expander.tree
    if target.output == UNKNOWN:
        raise DependentError
    content = tree.contents.get(target)
    if content is None:
        return tensor  # It was skipped.
    tree.descend(scope.position)
    tree.repeat(scope, target)
    since_target = range(tree.visit_of[target], tree.visit_of[scope] + 1)
    frame = content.frame._replace(hidden=(*content.frame.hidden, since_target), names=({}, *content.frame.names))
    with expander.within(content.context):
        output = expander.fill(scope, content.layer, frame, tensor)
    tree.ascend()
    tree.contents[scope] = content
    scope.label = scope.label or scope.kind
    scope.kind, scope.reuses = "reuse", target
    return output
