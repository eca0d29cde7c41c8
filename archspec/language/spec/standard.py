"""The standard blocks of `standard.yaml`. Reading them all would take as long as checking a network, so each is read
when it is first used.
"""

import re
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path

from archspec.diagnostics import Position, Source
from archspec.language.spec.document import parse_document, read_document
from archspec.language.spec.parser import LayerParser
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Block, Entries, Layer

STANDARD_FILE = Path(__file__).with_name("standard.yaml")
_BLOCK = re.compile(r"^  (\w+):\n(?:    .*\n|\n)+", re.MULTILINE)


class _StandardBlock(Block):
    def __init__(self, name: str, source: Source, line: int) -> None:
        """`source` holds this block alone, on the lines that it has in the file."""
        vars(self).update(position=Position(source, line, 3, len(name)), standard=True)

    @cached_property
    def parsed(self) -> Block:
        report = Report()
        root = read_document(self.position.source, report)
        [block] = parse_document(root, LayerParser(report, standard_blocks())).blocks.values()
        return block

    @cached_property
    def params(self) -> Entries:
        return self.parsed.params

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return self.parsed.layers

    @cached_property
    def description(self) -> str:
        return self.parsed.description


@cache
def standard_blocks() -> Mapping[str, Block]:
    text, blocks = STANDARD_FILE.read_text("utf-8"), {}
    for found in _BLOCK.finditer(text):
        before = text.count("\n", 0, found.start())
        source = Source("standard blocks", "blocks:" + "\n" * before + found[0], standard=True)
        blocks[found[1]] = _StandardBlock(found[1], source, before + 1)
    return blocks
