"""Runs the passes of recovery, and puts the parts of the spec together."""

import json
import re

from archspec.importers.recovery.blocks import Blocks, choose_blocks
from archspec.importers.recovery.bundles import has_modules_to_bundle, with_bundles
from archspec.importers.recovery.classifiers import find_classifiers
from archspec.importers.recovery.defaults import shared_defaults, usual_batch_norm
from archspec.importers.recovery.hierarchy import build_tree
from archspec.importers.recovery.levels import is_u_shaped
from archspec.importers.recovery.tree import walk
from archspec.importers.recovery.yaml_text import entry_lines
from archspec.importers.trace import Trace


def spec_text(trace: Trace, name: str, description: str) -> str:
    """Gives the YAML for a trace, which must hold only what the language can say."""
    u_shaped = is_u_shaped(trace.steps)
    body = _body(with_bundles(trace, for_modules=False), u_shaped)
    if has_modules_to_bundle(trace):
        # Blocks on bundles save hundreds of lines on NASNet's cells, and cost some on HRNet's.
        bundled = _body(with_bundles(trace, for_modules=True), u_shaped)
        body = min(bundled, body, key=len)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        name = json.dumps(name)
    return "\n".join([f"name: {name}", f"description: {json.dumps(description)}", *body, ""])


def _body(trace: Trace, u_shaped: bool) -> list[str]:
    """Gives the lines from `input` on."""
    main = trace.main_result
    batch_norm = usual_batch_norm(trace)
    classifiers = find_classifiers(trace, main.step)
    root = build_tree(trace, main, classifiers, batch_norm, u_shaped)
    choose_blocks(root)
    defaults = shared_defaults(walk(root.children, into_modules=True), batch_norm)
    blocks = Blocks(defaults)
    blocks.define_all(root)
    layers = blocks.network_layers(root, list(trace.inputs), u_shaped)

    shapes = {name: step.shape for name, step in trace.inputs.items()}
    lines = entry_lines("input", shapes["input"] if list(shapes) == ["input"] else shapes, 0)
    if classifiers:
        lines += entry_lines("params", {"classes": main.step.shape[0]}, 0)
    if defaults:
        lines += entry_lines("defaults", defaults, 0)
    for number, (key, definition) in enumerate(blocks.definitions.items()):
        lines += ["", "blocks:"] if number == 0 else [""]
        lines.append(f"  {key}:")
        for part, value in definition.items():
            lines += entry_lines(part, value, 4, spread=part == "layers")
    return [*lines, "", *entry_lines("layers", layers, 0, spread=True)]
