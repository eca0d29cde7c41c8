"""The language server, through the protocol."""

from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
import torchvision
from lsprotocol import types

import archspec
from archspec.language.spec.sources import bundled_patches, bundled_specs
from tests.properties.mutations import damaged
from tests.support import mistakes

SMALL = """\
input: [3, 32, 32]
params: {width: 8, act: relu}
blocks:
  unit:
    description: One step down.
    params: {out: required, stride: 2}
    layers:
      - {name: filter, conv: {out: $out, kernel: 3, stride: $stride, padding: 1}}
      - $act
layers:
  - {name: stem, conv_bn: {out: $width, kernel: 3}}
  - name: stage
    for: {factor: [2, 4]}
    layers:
      - unit: {out: $width * $factor}
"""
VARIANT = "extends: resnet50\nedits:\n  - "
ENDLESS = 'input: [1]\nlayers: [{repeat: 9999, layers: [{relu: {}, when: "sum(range(9999)) < 0"}]}]'


def marked(text, span):
    line = text.split("\n")[span.start.line].encode("utf-16-le")
    return line[2 * span.start.character : 2 * span.end.character].decode("utf-16-le")


def labels(editor, name="spec.yaml"):
    return {hint.position.line + 1: hint.label for hint in editor.hints(name)}


def test_the_diagnostics_are_those_of_check(editor):
    text = SMALL + "  - convv: 3\n  - linear: $widht\n"
    editor.type(text)
    found = editor.diagnostics()
    assert [each.message.splitlines()[0] for each in found] == [each.message for each in mistakes(text)]
    assert [marked(text, each.range) for each in found] == ["convv", "$widht"]
    editor.type(SMALL)
    assert editor.diagnostics() == []


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        (SMALL + "  - convv: {out: 1, kernel: 1}", SMALL + "  - conv: {out: 1, kernel: 1}"),
        (SMALL + "  - Conv2d: {out: 1, kernel: 1}", SMALL + "  - conv: {out: 1, kernel: 1}"),
        (SMALL + "  - conv: {filters: 1, kernel: 1}", SMALL + "  - conv: {out: 1, kernel: 1}"),
        (SMALL + "  - unit: 2 * $widht", SMALL + "  - unit: 2 * $width"),
        (SMALL + "  - unit: 2 * width", SMALL + "  - unit: 2 * $width"),
        (SMALL + "  - conv: {out: width, kernel: 1}", SMALL + "  - conv: {out: $width, kernel: 1}"),
        (SMALL + "  - upsample: {scale: 2, mode: bilnear}", SMALL + "  - upsample: {scale: 2, mode: bilinear}"),
        (SMALL + "  - upsample: {like: stage.0.unti}", SMALL + "  - upsample: {like: stage.0.unit}"),
        (SMALL + "  - {relu: {}, repaet: 2}", SMALL + "  - {relu: {}, repeat: 2}"),
        (SMALL + "  - dropout：0.1", SMALL + "  - dropout: 0.1"),
        (
            VARIANT + "{in: botleneck, after: expand, insert: se}",
            VARIANT + "{in: bottleneck, after: expand, insert: se}",
        ),
        (
            VARIANT + "{in: bottleneck, after: expnad, insert: se}",
            VARIANT + "{in: bottleneck, after: expand, insert: se}",
        ),
        ("extends: resent18", "extends: resnet18"),
        ("{description: 🙂🙂, input: [3], layers: [rleu]}", "{description: 🙂🙂, input: [3], layers: [relu]}"),
    ],
    ids=lambda text: text.splitlines()[-1][-30:],
)
def test_the_quick_fix_mends_the_spec(editor, wrong, right):
    editor.type(wrong)
    [diagnostic] = editor.diagnostics()
    [fix] = editor.fixes(diagnostic.range)
    assert wrong.replace(marked(wrong, fix.range), fix.new_text).splitlines()[-1] == right.splitlines()[-1]
    editor.change(types.TextDocumentContentChangePartial(fix.range, fix.new_text))
    assert editor.diagnostics() == []


@pytest.mark.parametrize("start", ["\ufeff", "# \u2028\n", "# 🙂\r\n"])
def test_lines_and_columns_are_the_editors(editor, start):
    text = start + "{description: 🙂, input: [3], layers: [rleu]}"
    editor.type(text)
    assert [marked(text, each.range) for each in editor.diagnostics()] == ["rleu"]


def test_hints_give_each_shape_and_the_range_of_the_runs(editor):
    last = "  - [max_pool: 2,  # 🙂\n     flatten]"
    editor.type(SMALL + "  - {relu: {}, when: false}\n  - {name: aux, head: [flatten]}\n" + last)
    spread = "16x16x16 to 32x8x8"
    assert labels(editor) == {
        **dict.fromkeys([8, 9, 14, 15], spread),
        **{11: "8x32x32", 16: "skipped", 17: "2048", 18: "32x4x4", 19: "512"},
    }
    assert editor.hints()[-2].position.character == len("  - [max_pool: 2,  # ") + 2


def test_hints_of_splits_bundles_and_runs_that_go_up_and_down(editor):
    layers = ["split: {parts: 2, layers: [relu]}", "{for: {w: [4, 9, 6]}, pointwise: $w}", "bundle: [relu, flatten]"]
    editor.type("input: [4, 2, 2]\nlayers:\n" + "".join(f"  - {layer}\n" for layer in layers))
    assert labels(editor) == {3: "4x2x2", 4: "(4 to 9)x2x2", 5: "{6x2x2, 24}"}


def test_a_join_on_one_line_shows_its_own_output(editor):
    editor.type("input: [4, 2, 2]\nlayers:\n  - name: both\n    concat: [relu, tanh]\n    when: true")
    assert labels(editor) == {4: "8x2x2"}


def test_the_lens_gives_the_costs_and_their_change(editor):
    small, large = (sum(p.numel() for p in torchvision.models.resnet18(num_classes=n).parameters()) for n in (10, 1000))
    editor.type("extends: resnet18\nparams: {classes: 10}")
    macs = archspec.load("resnet18", {"classes": 10}).analyze().macs
    assert editor.lens() == (
        f"{small:,} parameters ({small - large:,}, -4.3%), {macs:,} MACs ({-990 * 512:,}, -0.0%) against resnet18"
    )
    editor.type("input: [3]\nlayers: [linear: 2]")
    assert editor.lens() == "8 parameters, 6 MACs"


def test_hover_on_a_layer(editor):
    said = editor.hover(SMALL.replace("filter, conv", "filter, co|nv"))
    assert "`kernel`" in said and "Output shape: 16x16x16 to 32x8x8" in said
    assert f"Parameters: {8 * 16 * 9 + 16:,} to {16 * 32 * 9 + 32:,} in a run" in said
    assert f"MACs: {8 * 16 * 9 * 16 * 16:,} in a run" in said
    assert "Receptive field: 5x5 to 9x9" in said
    assert "One step down." in editor.hover(SMALL.replace("- unit", "- un|it"))
    assert "`stride` of `conv`" in editor.hover(SMALL.replace("stride: $", "str|ide: $"))
    assert "`$width` is `8`" in editor.hover(SMALL.replace("$width,", "$wi|dth,"))
    assert editor.hover("# Noth|ing.\n" + SMALL) is None


@pytest.mark.parametrize(
    ("edit", "count", "first"),
    [
        ("{in: bottleneck, aft|er: expand, insert: se}", 16, "stage.0.block.0.add.main.expand"),
        ('{in: bottleneck, at: "stage[3]", after: exp|and, insert: se}', 3, "stage.3.block.0.add.main.expand"),
        ("{replace: {every: max_|pool}, with: {avg_pool: 2}}", 1, "stem.max_pool"),
        ("|{remove: classifier}", 1, "classifier"),
    ],
)
def test_hover_on_an_edit_lists_its_places(editor, edit, count, first):
    said = editor.hover(VARIANT + edit)
    assert f"reaches {count} place" in said and f".\n\n- `{first}`" in said


COMPLETIONS = [
    (SMALL + "  - |", "conv se unit concat", "bottleneck"),
    (SMALL + "  - co|", "conv", ""),
    (SMALL + "  - {name: a, |", "conv when repeat", "name"),
    (SMALL + "  - relu: {}\n    |", "when", "conv"),
    (SMALL + "  - add: [identity, |", "conv unit", ""),
    (SMALL + "  - conv: {|", "out kernel", "relu"),
    (SMALL + "  - conv: {out: 3, |}\n  - relu", "kernel stride", "out"),
    (SMALL + "  - conv: {out: 3,\n           |\n  - relu", "kernel", "out"),
    (SMALL + "  - conv:\n      out: 3\n      ker|\n  - relu", "kernel", "out"),
    (SMALL + "  - unit: {|", "out stride", "kernel"),
    (SMALL + "  - split: {|", "parts layers", ""),
    (SMALL + "  - conv: {padding: |", "same valid $width", "relu"),
    (SMALL + "  - conv: {bias: |", "true false", ""),
    (SMALL + "  - conv_bn: {act: |", "silu", ""),
    (SMALL + "  - conv_bn: {act: {leaky_relu: {|", "negative_slope", ""),
    (SMALL + "  - upsample: {mode: b|", "bilinear nearest", ""),
    (SMALL + "  - linear: $|", "$width $channels", "$factor $out $i"),
    (SMALL + '      - linear: "max(8, $|', "$factor $i $width", "$out"),
    (SMALL.replace("- $act", "- scale: 2 * $|"), "$out $stride $in_channels $width", "$factor"),
    (SMALL + "  - formula: x * sig|", "sigmoid where", ""),
    (SMALL + "  - from: |\n  - {name: later, relu: {}}", "stem stage input", "later filter"),
    (SMALL + "  - add: [identity, from: st|", "stem stage", "add"),
    (SMALL + "  - from: stage.|", "0 1", "stem"),
    (SMALL + '  - from: "stage[-1].unit.|', "filter", "stem"),
    (SMALL + "  - from: stage@|", "2 4", "1"),
    (SMALL + "  - upsample: {like: |", "stem input", "conv"),
    (SMALL + "  - reuse: |", "stem", ""),
    (SMALL + "defaults: {|", "batch_norm unit", "concat"),
    (SMALL + "defaults: {batch_norm: {|", "eps", ""),
    (SMALL + "train: {|", "epochs optimizer", ""),
    (SMALL + "train:\n  optimizer: |", "sgd", ""),
    (SMALL + "ed|", "edits extends", "layers"),
    ("|", "input layers extends", ""),
    ("extends: |", "resnet50 cifar", "spec.yaml"),
    ("extends: [resnet18, c|", "cifar", ""),
    ("extends: resnet18\nparams: {|", "depths classes", ""),
    (VARIANT + "{|", "after replace in at", ""),
    (VARIANT + "{in: |", "bottleneck conv_bn", "conv"),
    (VARIANT + "{after: |", "stem classifier", "expand"),
    (VARIANT + "{in: bottleneck, after: |", "expand reduce", "stem"),
    (VARIANT + "in: bottleneck\n    before: sp|\n    insert: se", "spatial", ""),
    (VARIANT + "{replace: |, in: bottleneck}", "spatial", ""),
    (VARIANT + "{in: bottleneck, change: add.|", "main shortcut", "relu"),
    (VARIANT + "{in: bottleneck, change: spatial, set: {|", "dilation act", ""),
    (VARIANT + "{change: stage.block, set: {|", "inner", ""),
    (VARIANT + "{replace: {every: |", "relu bottleneck", "stem"),
    (VARIANT + "{at: |", "stage", "expand"),
    (VARIANT + '{in: bottleneck, at: "stage[2:].|', "block", "stage"),
    (VARIANT + "{in: bottleneck, after: expand, insert: {se: $|", "$inner $width $classes", ""),
    ("extends: res2net50\nedits: [{in: hierarchy, after: filter, insert: {relu: {}, when: $|", "$last $stride", ""),
    ("input: [3, 8, 8]\nlayers: [network: {extends: resnet18, until: |", "stem stage", "network"),
    ("input: [3, 8, 8]\nlayers: [network: {extends: resnet18, params: {|", "depths", ""),
    ("input: [3, 8, 8]\nlayers: [network: {extends: resnet18, edits: [{in: basic, after: |", "first second", ""),
    ("blocks:\n  own: {params: {k: 3}, layers: [relu]}\n  other: {layers: [own: {|", "k", ""),
]


@pytest.mark.parametrize(("text", "offered", "absent"), COMPLETIONS, ids=[each[0][-32:] for each in COMPLETIONS])
def test_completion(editor, text, offered, absent):
    found = editor.completions(text).keys()
    assert (set(offered.split()) - found, set(absent.split()) & found) == (set(), set())


def test_a_completion_replaces_what_was_typed(editor):
    text = "{description: 🙂, params: {width: 1}, input: [3], layers: [linear: 2 * $wi|"
    assert marked(text, editor.completions(text)["$width"].text_edit.range) == "$wi"


@pytest.mark.parametrize(
    ("text", "file", "start"),
    [
        (SMALL.replace("- unit", "- un|it"), "spec.yaml", "unit:\n"),
        (SMALL.replace("$factor", "$fac|tor"), "spec.yaml", "factor: [2"),
        (SMALL.replace("$stride", "$str|ide"), "spec.yaml", "stride: 2"),
        (SMALL.replace("- $act", "- $a|ct"), "spec.yaml", "act: relu"),
        (SMALL.replace("unit: {out", "unit: {o|ut"), "spec.yaml", "out: required"),
        (SMALL + "  - upsample: {like: st|em", "spec.yaml", "conv_bn: {out: $width"),
        (SMALL + "  - upsample: {like: stage.0.unit.fil|ter}", "spec.yaml", "conv: {out: $out"),
        (SMALL + "  - s|e", "standard.yaml", "se:\n"),
        ("extends: res|net50", "resnet50.yaml", "description"),
        ("extends: resnet18\nparams: {cla|sses: 3}", "resnet50.yaml", "classes: 1000"),
        (VARIANT + "{in: bott|leneck, after: expand, insert: se}", "resnet50.yaml", "bottleneck:\n"),
        (VARIANT + "{in: bottleneck, replace: exp|and, with: se}", "resnet50.yaml", "conv_bn: {out: 4 * $width"),
        (VARIANT + "{in: bottleneck, after: exp|and", "resnet50.yaml", "conv_bn: {out: 4 * $width"),
        (VARIANT + "{after: stem, insert: {pointwise: $cla|sses}}", "resnet50.yaml", "classes: 1000"),
        ("input: [3, 8, 8]\nlayers: [network: {extends: resnet18, until: st|em}]", "resnet50.yaml", "layers: [conv_bn"),
    ],
    ids=lambda text: text[-24:],
)
def test_definition(editor, text, file, start):
    location = editor.definition(text)
    path = Path(unquote(urlparse(location.uri).path))
    lines = (editor.texts[file] if file == "spec.yaml" else path.read_text()).splitlines(keepends=True)
    assert path.name == file
    assert lines[location.range.start.line][location.range.start.character :].startswith(start)


def test_the_outline(editor):
    def names(symbols):
        return " ".join(each.name + (f"({names(each.children)})" if each.children else "") for each in symbols)

    editor.type(SMALL + "edits:\n  - {after: stem, insert: {se: {")
    assert names(editor.outline()) == (
        "input params(width act) blocks(unit(out stride filter act)) layers(stem stage(unit)) edits(after stem(se))"
    )


@pytest.mark.parametrize("typed", ["  - conv: {", '  - conv: {out: "max(1, ', "  - [relu, {a: ]", "def", "\t- x: : y"])
def test_half_typed_text_is_a_mistake_and_keeps_its_hints(editor, typed):
    editor.type(f"{SMALL}{typed}\ntrain: {{epochs: 3}}")
    assert len(editor.diagnostics()) == 1
    assert labels(editor)[11] == "8x32x32"
    assert "parameters" in editor.lens()


def test_an_unsaved_parent_counts_and_its_children_are_checked_again(editor):
    (editor.folder / "parent.yaml").write_text(SMALL)
    editor.type("extends: parent.yaml\nedits:\n  - {after: stem, insert: tanh}", "child.yaml")
    assert (editor.diagnostics("child.yaml"), labels(editor, "child.yaml")) == ([], {3: "8x32x32"})
    editor.type(SMALL.replace("width: 8", "width: 5"), "parent.yaml")
    assert labels(editor, "child.yaml") == {3: "5x32x32"}
    editor.type(SMALL + "  - conv: {", "parent.yaml")
    [inherited] = editor.diagnostics("child.yaml")
    assert marked(editor.texts["child.yaml"], inherited.range) == "parent.yaml"
    assert inherited.related_information[0].location.uri == editor.uri("parent.yaml")
    assert labels(editor, "child.yaml") == {3: "8x32x32"}
    editor.close("parent.yaml")
    assert editor.diagnostics("child.yaml") == []


def test_a_parent_that_was_never_saved(editor):
    editor.type("extends: new", "child.yaml")
    assert "no such file" in editor.diagnostics("child.yaml")[0].message
    editor.type(SMALL, "new.yaml")
    assert editor.diagnostics("child.yaml") == []


def test_a_mistake_in_a_bundled_parent_is_shown_at_its_cause(editor):
    editor.type("extends: resnet18\nparams: {classes: 0.5}")
    assert [marked(editor.texts["spec.yaml"], each.range) for each in editor.diagnostics()] == ["0.5"]


def test_the_diagram_is_of_the_unsaved_text(editor):
    editor.type(SMALL.replace("stem", "my_stem"))
    answer = editor.request("archspec/diagram", {"uri": editor.uri()})
    assert answer.error is None and "my_stem" in answer.html
    editor.type(SMALL + "  - convv")
    answer = editor.request("archspec/diagram", {"uri": editor.uri()})
    assert answer.html is None and "convv" in answer.error
    assert not (editor.folder / "ran").exists()


def test_an_endless_spec_holds_up_nothing(editor):
    editor.published.clear()
    editor.type(ENDLESS, "endless.yaml")
    editor.type(ENDLESS)
    editor.type(SMALL)
    assert editor.diagnostics() == []
    assert editor.uri("endless.yaml") not in editor.published  # It is still being checked.


@pytest.mark.parametrize(
    "text",
    ["", "[", "- 1", "a: \x07", "a: \ud83d", "a: " + "[" * 5000, "#" * 1_100_000, "extends: spec.yaml", "a: &a [*a]"],
    ids=range(9),
)
def test_any_text_gets_a_diagnostic_and_every_request_an_answer(editor, text):
    editor.type(text)
    assert editor.diagnostics()
    ask_everything(editor, text + "|")


def ask_everything(editor, text):
    """A request that fails raises here."""
    editor.hover(text), editor.completions(text), editor.definition(text), editor.hints(), editor.outline()
    editor.request(types.TEXT_DOCUMENT_CODE_LENS, types.CodeLensParams(editor.document()))


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 400), marks=pytest.mark.slow)])
def test_damaged_specs(editor, seeds):
    for seed in seeds:
        text = damaged(seed)[1].replace("|", "")
        place = seed * 7919 % (len(text) + 1)
        ask_everything(editor, f"{text[:place]}|{text[place:]}")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["res2net50", "unet_resnet18"])
def test_a_spec_as_it_is_typed(editor, name):
    text = bundled_specs()[name].read_text()
    for length in range(0, len(text), 7):
        ask_everything(editor, text[:length] + "|")


@pytest.mark.parametrize("name", bundled_patches())
def test_a_bundled_patch_alone_has_no_mistakes(editor, name):
    editor.type(bundled_patches()[name].read_text())
    assert editor.diagnostics() == []


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        (
            "edits: [{after: a, insert: [conv: {kernal: 3}, convv: 3, their_block, linear: $theirs]}]",
            ["kernal", "convv"],
        ),
        ("blocks: {mine: {layers: [dropout: 7]}}", ["7"]),
        ("defaults: {conv: {bais: true}, their_block: {width: 1}}", ["bais"]),
        ("train: {epochs: -1}", ["-1"]),
    ],
)
def test_a_patch_alone_gets_the_mistakes_that_it_has_with_any_network(editor, text, wrong):
    editor.type(text)
    assert [marked(text, each.range) for each in editor.diagnostics()] == wrong


def test_a_file_with_nothing_to_give_to_a_network_is_no_patch(editor):
    editor.type("input: [3]")
    assert "has no `layers`" in editor.diagnostics()[0].message
