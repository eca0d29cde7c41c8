"""Specs as files: how people save them, `extends`, and overrides."""

import json

import numpy
import pytest
import yaml

import archspec
from archspec.language.spec.loader import spec_files
from archspec.language.spec.sources import bundled_specs
from archspec.language.spec.standard import STANDARD_FILE, standard_blocks
from tests.graph.text import graph_text
from tests.support import mistakes

TEXT = """\
input: [3, 8, 8]
params: {width: 4, act: relu}
defaults: {batch_norm: {eps: 0.1, momentum: 0.2}}
layers:
  - conv_bn: {out: $width, kernel: 3, act: $act}  # 卷积：三乘三
train: {epochs: 3, batch_size: 8}
"""
SAVED = {
    "BOM": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "markers": f"%YAML 1.2\n---\n{TEXT}...\n".encode(),
    "a closing marker": f"{TEXT}---\n".encode(),
    "trailing space": TEXT.replace("\n", " \t\n").encode(),
    "JSON": json.dumps(yaml.safe_load(TEXT), indent="\t").encode(),
}


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def refusal(path, **options):
    with pytest.raises(archspec.SpecError) as caught:
        archspec.load(path, **options)
    return str(caught.value)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_saved_means_the_same(form, tmp_path):
    network = archspec.load(write(tmp_path / "mes réseaux" / "my net.yml", SAVED[form]))
    assert network.name == "my net"
    assert graph_text(network.graph) == graph_text(archspec.loads(TEXT).graph)


def test_a_legacy_encoding_is_named(tmp_path):
    assert ":5:1: error: this file is not UTF-8" in refusal(write(tmp_path / "a.yaml", TEXT.encode("gbk")))


def test_utf16_without_its_mark_and_a_control_character_are_named(tmp_path):
    assert "this file is not UTF-8" in refusal(write(tmp_path / "a.yaml", "input: [3]".encode("utf-16-le")))
    assert ":7:3: error: a control character" in refusal(write(tmp_path / "a.yaml", TEXT + "# \x07"))


def test_extends_merges_and_then_evaluates(tmp_path):
    write(tmp_path / "base" / "parent.yaml", "name: parent\ndescription: old\n" + TEXT)
    variant = "extends: base/parent.yaml\nparams: {width: 6}\ndefaults: {batch_norm: {eps: 0.5}}\ntrain: {epochs: 9}"
    network = archspec.load(write(tmp_path / "child.yaml", variant))
    assert (network.name, network.graph.description) == ("child", "")
    norm = network.graph.result("conv_bn.batch_norm")
    assert (norm.shape, norm.op.eps, norm.op.momentum) == ((6, 8, 8), 0.5, 0.2)
    assert (network.expansion.recipe.epochs, network.expansion.recipe.batch_size) == (9, 8)


def test_inherited_entries_may_lose_their_use(tmp_path):
    write(tmp_path / "parent.yaml", TEXT)
    network = archspec.load(write(tmp_path / "child.yaml", "extends: parent\nlayers: [relu]"))
    assert len(archspec.loads(network.text()).graph.nodes) == 2
    assert "nothing uses the param `width`" in refusal(tmp_path / "child.yaml", params={"width": 2})


def test_a_mistake_in_a_parent_is_blamed_there(tmp_path):
    parent = write(tmp_path / "parent.yaml", TEXT)
    child = write(tmp_path / "child.yaml", "extends: parent.yaml\nparams: {width: 0.5}")
    assert refusal(child).startswith(f"{parent}:5:")
    assert f"$width is 0.5, from {child}:2:" in refusal(child)


def test_a_cycle_of_extends(tmp_path):
    write(tmp_path / "b.yaml", "extends: a.yaml")
    assert "a.yaml -> b.yaml -> a.yaml" in refusal(write(tmp_path / "a.yaml", "extends: b.yaml"))


def test_a_file_can_extend_the_bundled_spec_of_its_own_name(tmp_path):
    assert archspec.load(write(tmp_path / "lenet5.yaml", "extends: lenet5")).analyze().params == 61706


def test_a_spec_reads_only_specs(tmp_path):
    write(tmp_path / "notes.txt", "secret: 42")
    assert "secret" not in refusal(write(tmp_path / "a.yaml", "extends: notes.txt"))


def test_a_missing_file_and_a_folder(tmp_path):
    assert "no such file" in refusal(tmp_path / "absent.yaml")
    assert "not a regular file" in refusal(tmp_path)


def test_the_files_of_a_broken_spec_can_be_followed(tmp_path):
    parent, child = write(tmp_path / "parent.yaml", "layers: ["), write(tmp_path / "child.yaml", "extends: parent.yaml")
    assert spec_files(child) == [child, parent]


@pytest.mark.parametrize("width", [6, 6.0, "6", "2 * 3", numpy.int64(6)])
def test_overrides_mean_what_they_would_in_the_file(width):
    network = archspec.loads(TEXT, params={"width": width, "act": {"leaky_relu": 1e-5}}, input=(1, 5))
    assert network.graph.nodes[-1].shape == (6, 5)
    assert network.graph.nodes[-1].op.negative_slope == 1e-5
    assert graph_text(archspec.loads(network.text()).graph) == graph_text(network.graph)


def test_a_wrong_override_is_named():
    assert "did you mean `width`?" in str(mistakes(TEXT, params={"widht": 1})[0])
    assert str(mistakes(TEXT, input=[3, 0])[0]).startswith("--input")


def test_several_inputs_are_overridden_by_name():
    text = "input: {a: [1, 4], b: [1, 4]}\nlayers: [concat: [identity, from: b]]"
    assert archspec.loads(text, input={"b": [2, 4]}).graph.nodes[-1].shape == (3, 4)
    assert "several inputs" in mistakes(text, input=[2, 4])[0].message


@pytest.mark.parametrize("name", bundled_specs())
def test_the_resolved_text_of_a_bundled_spec_is_the_same_network(name):
    network = archspec.load(name)
    again = archspec.loads(network.text())
    assert graph_text(again.graph) == graph_text(network.graph)
    assert (again.name, again.expansion.recipe) == (name, network.expansion.recipe)


@pytest.mark.parametrize("reader", ["add: [identity, from: conv]", "reuse: conv", "upsample: {like: conv}"])
def test_an_inserted_layer_never_takes_over_a_reference(reader, tmp_path):
    write(tmp_path / "base.yaml", f"input: [4, 8, 8]\nlayers: [conv: {{out: 4, kernel: 1}}, [tanh, {reader}]]")
    edit = "extends: base.yaml\nedits: [{after: tanh, insert: {conv: {out: 4, kernel: 3, padding: 1}}}]"
    network = archspec.load(write(tmp_path / "child.yaml", edit))
    stem, _, inserted, last = network.graph.nodes[1:]
    assert inserted.path == "group.conv_2"
    assert stem.id in (*last.inputs, last.shares)


def test_a_variant_may_offer_blocks_that_it_does_not_call():
    blocks = "{se_bottleneck: {layers: [relu]}, bottleneck2: {layers: [relu]}}"
    assert archspec.loads(f"extends: resnet50\nblocks: {blocks}").analyze().params == 25_557_032


def test_an_inherited_default_may_lose_its_use(tmp_path):
    layers = "[conv: {out: 2, kernel: 1}, conv_bn: {out: 2, kernel: 1}]"
    write(tmp_path / "base.yaml", f"input: [4, 8, 8]\ndefaults: {{conv: {{bias: false}}}}\nlayers: {layers}")
    network = archspec.load(write(tmp_path / "child.yaml", "extends: base.yaml\nedits: [remove: conv]"))
    assert graph_text(archspec.loads(network.text()).graph) == graph_text(network.graph)


def test_each_standard_block_is_read_whole_and_on_its_own_lines():
    lines = STANDARD_FILE.read_text().splitlines()
    written = yaml.safe_load(STANDARD_FILE.read_text())["blocks"]
    assert list(standard_blocks()) == list(written)
    for name, block in standard_blocks().items():
        assert yaml.safe_load(block.position.source.text) == {"blocks": {name: written[name]}}
        assert lines[block.position.line - 1] == f"  {name}:"
        assert len(block.layers) == len(written[name]["layers"])
