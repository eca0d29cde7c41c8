"""Specs that are built from other files: patches, `network`, and the text that weights files and runs store."""

from pathlib import Path

import pytest

import archspec
from archspec.language.expand import files_read, load_text
from tests.graph.text import graph_text

BASE = """\
input: [3, 8, 8]
params: {width: 4}
blocks: {unit: {layers: [conv_bn: {out: $width, kernel: 1}]}}
layers: [{name: stage, repeat: 2, unit: {}}]
"""
SILU = "edits: [{replace: {every: relu}, with: silu}]"
# As the first release stored it, with five things that are now refused in a spec that someone writes.
STORED = """\
format: 1
name: network
input: [4, 8, 8]
params:
  act: tanh
  want: tanh
  extra:
    when: false
    abs: {}
blocks:
  attention:
    params: {stride: 1}
    layers: [$want]
  gate:
    params: {skip: required}
    layers:
    - name: a
      abs: {}
    - relu
    - multiply:
      - [identity]
      - - {from: $skip}
layers:
- attention: {stride: 2}
- for:
    w: [4]
    s: [2]
  conv: {out: $w, kernel: 1}
- when: $act == want
  elu: {}
- name: a
  add:
  - [relu]
  - [$extra]
- gate: {skip: a}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(base=BASE, silu=SILU)


def write(**files):
    for name, text in files.items():
        path = Path(f"{name.replace('__', '/')}.yaml")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")


def keys(network):
    return " ".join(node.op.key for node in network.graph.nodes[1:])


def refusal(text, **options):
    with pytest.raises(archspec.SpecError) as caught:
        archspec.loads(text, **options)
    return str(caught.value)


def assert_stands_alone(network):
    for path in Path().rglob("*.yaml"):
        path.unlink()
    again = archspec.loads(network.text())
    assert graph_text(again.graph) == graph_text(network.graph)
    assert again.text() == network.text()


def test_a_list_is_merged_from_left_to_right():
    write(wide="params: {width: 6}\ntrain: {epochs: 3}", shared="params: {width: 8}\nblocks: {spare: {layers: [abs]}}")
    network = archspec.loads("extends: [base.yaml, wide.yaml, shared.yaml, silu.yaml]")
    assert (network.graph.nodes[-1].shape[0], network.expansion.recipe.epochs) == (8, 3)
    assert keys(network) == "conv batch_norm silu conv batch_norm silu"
    assert_stands_alone(network)


def test_two_variants_of_one_parent_both_count():
    write(
        a="extends: base.yaml\nedits: [{in: unit, after: conv_bn, insert: tanh}]", b="extends: base\nparams: {width: 2}"
    )
    network = archspec.loads("extends: [a.yaml, b.yaml]")
    assert (keys(network).count("tanh"), network.graph.nodes[-1].shape[0]) == (2, 2)
    assert "tanh" not in keys(archspec.loads("extends: [a.yaml, base.yaml]"))


def test_a_patch_comes_after_the_file_and_before_the_overrides():
    write(wide="params: {width: 6}")
    assert archspec.load("base.yaml", patches=["wide.yaml"]).graph.nodes[-1].shape[0] == 6
    network = archspec.load("base.yaml", {"width": 5}, patches=["wide.yaml", "silu.yaml"])
    assert (network.name, network.graph.nodes[-1].shape[0], network.graph.nodes[-1].op.key) == ("base", 5, "silu")


def test_a_bundled_patch_gives_way_to_a_file_of_its_name():
    write(cifar="extends: [resnet18, cifar]\nparams: {classes: 7}")
    assert archspec.load("cifar").graph.nodes[-1].shape == (7,)
    assert archspec.loads("extends: cifar").graph.inputs[0].shape == (3, 32, 32)


def test_a_patch_must_have_an_effect():
    write(typo="params: {widht: 6}")
    assert "did you mean `width`?" in refusal(BASE, patches=["typo.yaml"])
    assert "did you mean `width`?" in refusal("extends: [base.yaml, typo.yaml]")
    assert "silu.yaml:1:27: error: this edit reaches nothing" in refusal(
        "input: [3]\nlayers: [abs]", patches=["silu.yaml"]
    )
    assert "reaches nothing" in refusal("extends: [base.yaml, silu.yaml]\nlayers: [abs]")
    assert "not a patch" in refusal(BASE, patches=["base.yaml"])
    assert "is a patch" in refusal(SILU)


def test_an_inherited_edit_may_lose_its_places():
    write(late='extends: base.yaml\nedits: [{at: "stage[1]", in: unit, after: conv_bn, insert: tanh}]')
    network = archspec.loads("extends: late.yaml\nedits: [{replace: stage, with: {unit: {}, repeat: 1}}]")
    assert keys(network) == "conv batch_norm relu"
    assert_stands_alone(network)


def test_a_block_that_is_replaced_loses_its_edits_but_not_those_for_every_call():
    write(late='extends: [base.yaml, silu.yaml]\nedits: [{at: "stage[1]", in: unit, after: conv_bn, insert: tanh}]')
    network = archspec.loads("extends: late.yaml\nblocks: {unit: {layers: [relu]}}")
    assert keys(network) == "silu silu"
    assert_stands_alone(network)


def test_a_block_in_one_file_decides_what_a_key_means_in_another():
    write(old="blocks: {network: {params: {by: 1}, layers: [scale: $by]}}")
    assert keys(archspec.loads("extends: old.yaml\ninput: [3]\nlayers: [network: {by: 2}]")) == "scale"


def test_a_bundled_spec_keeps_an_op_that_the_users_block_hides():
    own = "blocks: {formula: {layers: [abs]}, attention: {layers: [formula]}}"
    network = archspec.loads(f"extends: vit_tiny\n{own}\nedits: [{{before: classifier, insert: attention}}]")
    assert keys(network) == keys(archspec.load("vit_tiny")).replace("linear", "abs linear")
    assert_stands_alone(network)


def test_a_network_is_found_from_the_file_that_names_it():
    write(
        nets__outer="input: [3, 8, 8]\nparams: {inner: my-net.yaml}\n"
        "layers: [network: {extends: [$inner, ../silu.yaml]}]",
        **{"nets__my-net": "input: [1]\nlayers: [abs, relu]"},
    )
    assert keys(archspec.load("nets/outer.yaml")) == "abs silu"
    assert [path.name for path in files_read("nets/outer.yaml")] == ["outer.yaml", "my-net.yaml", "silu.yaml"]
    network = archspec.load("nets/outer.yaml", {"inner": "base.yaml"})
    assert keys(network).endswith("batch_norm silu")
    assert "extends" not in network.text()
    assert_stands_alone(network)


def test_networks_nest_and_each_counts_its_own_runs():
    write(
        drop="extends: base.yaml\nedits: [{in: unit, after: conv_bn, insert: {dropout: $run / $runs}}]",
        middle="input: [3]\nparams: {wide: 1}\n"
        "layers: [{name: a, network: {extends: drop.yaml, params: {width: $wide}}}, abs]",
    )
    network = archspec.loads(
        "input: [3, 4, 4]\n"
        "layers: [{repeat: 2, network: {extends: middle.yaml, params: {wide: 2 + $i}, until: a.stage}}]"
    )
    drops = [(node.op.p, node.shape[0]) for node in network.graph.nodes if node.op.key == "dropout"]
    assert drops == [(0, 2), (0.5, 2), (0, 3), (0.5, 3)]
    assert "abs" not in keys(network)
    assert_stands_alone(network)


def test_a_network_cannot_hold_itself():
    write(a="input: [3]\nlayers: [network: b.yaml, network: b.yaml]", b="input: [3]\nlayers: [network: a.yaml]")
    assert "holds itself" in refusal("extends: a.yaml")


def test_a_mistake_inside_a_network_is_shown_where_it_is_written():
    said = refusal("input: [3, 8, 8]\nlayers: [{name: inner, network: {extends: base.yaml, params: {width: 0.5}}}]")
    assert "in inner.stage.0.conv_bn.conv" in said
    assert "$width is 0.5, from network:2:" in said


def test_a_stored_spec_builds_what_it_built():
    write(run__spec=STORED)
    Path("run/run.json").write_text("{}")
    network = archspec.load("run")
    assert keys(network) == "tanh conv relu add abs relu multiply"
    assert network.graph.nodes[network.graph.nodes[-1].inputs[1]].path == "gate.a"
    assert keys(load_text(STORED, stored=True)) == keys(network)
    assert network.text().startswith(STORED)
    assert_stands_alone(archspec.loads("extends: run\nedits: [{after: gate, insert: abs}]"))


def test_the_layout_of_a_spec_turns_no_check_off():
    assert "also a param" in refusal(STORED)
    write(spec=STORED)
    assert "also a param" in refusal("extends: spec.yaml")


def test_a_written_spec_with_idle_parts_is_checked_again_once_it_is_changed():
    text = load_text(STORED, stored=True).text()
    assert keys(archspec.loads(text.replace("\n", "\r\n"))) == "tanh conv relu add abs relu multiply"
    assert "also a param" in refusal(text.replace("stride: 2", "stride: 3"))
    assert "#" not in archspec.load("res2net50").text()
