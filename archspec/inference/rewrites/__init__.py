"""A `Program` goes in, and one that computes the same more cheaply in every engine comes out.

`rewritten` applies each of `REWRITES` in turn, until it finds nothing more. A rewrite's file states its algebra, and
when it refuses. `weights.py` reads and remakes the convolutions and linear layers for all of them.
"""

from archspec.inference.program import Program, Replacement
from archspec.inference.rewrites.fold_after import fold_after
from archspec.inference.rewrites.fold_before import fold_before
from archspec.inference.rewrites.merge_branches import merge_branches
from archspec.inference.rewrites.pool_first import pool_first
from archspec.inference.rewrites.standardize import standardize

REWRITES = (standardize, fold_after, merge_branches, fold_before, pool_first)


def rewritten(program: Program) -> Program:
    """Each rewrite answers a node with changes. Those that touch an earlier one's wait for another pass."""
    for rewrite in REWRITES:
        while True:
            changes: dict[int, Replacement] = {}
            touched: set[int] = set()
            for node in program.graph.nodes:
                if touched.isdisjoint((node.id, *node.inputs)) and (found := rewrite(program, node)):
                    changes |= found
                    touched.update(found)
            if not changes:
                break
            program = program.changed(changes)
    return program
