"""Exported Python: that it equals the module, in training too, and that a reviewer would accept it."""

import ast
import json

import pytest

import archspec
from archspec.exporters.python import python_source
from archspec.language.spec.sources import bundled_specs
from tests.exporters.families import FAMILIES, every_op
from tests.exporters.tangles import tangles
from tests.exporters.twins import assert_clean, assert_twin

VARIED = ["googlenet", "hrnet_w18_small", "mobilevit_xxs", "skip2net18", "unet_resnet18", "vit_tiny"]
HOSTILE = [
    '"""\nraise SystemExit\n"""',
    "'''; raise SystemExit; '''",
    "ends in a backslash\\",
    'ends in a quote"',
    "\\N{bad} \\x \\u12 {braces} <b> =1+1 %s",
    "# coding: latin-1",
    "a\rb\x1b[2J\u2028c\u202ed\x00",
    "猫" * 200,
    '\\"' * 100,
]


def source(name):
    return python_source(archspec.load(name).graph)


def classes(text):
    return [node.name for node in ast.parse(text).body if isinstance(node, ast.ClassDef)]


def test_each_family_is_a_twin_and_passes_ruff(tmp_path):
    for name, text in FAMILIES.items():
        (tmp_path / f"{name}.py").write_text(assert_twin(archspec.loads(text)))
    assert_clean(tmp_path)


@pytest.mark.parametrize("rank", range(4))
def test_every_op(tmp_path, rank):
    (tmp_path / "a.py").write_text(assert_twin(every_op(rank)))
    assert_clean(tmp_path)


@pytest.mark.parametrize(
    ("seeds", "most_nodes"), [(range(50), 100), pytest.param(range(50, 300), 400, marks=pytest.mark.slow)]
)
def test_tangled_specs(tmp_path, seeds, most_nodes):
    for seed, network in tangles(seeds, most_nodes):
        print("seed", seed)
        (tmp_path / f"seed{seed}.py").write_text(assert_twin(network))
    assert len(list(tmp_path.iterdir())) > len(seeds) / 5
    assert_clean(tmp_path)


@pytest.mark.parametrize("names", [VARIED, pytest.param(bundled_specs(), marks=pytest.mark.slow)], ids=["some", "all"])
def test_bundled_specs_are_short_and_pass_ruff(tmp_path, names):
    for name in names:
        text = source(name)
        assert len(text.splitlines()) < 500, name
        (tmp_path / f"{name}.py").write_text(text, encoding="utf-8")
    assert_clean(tmp_path)


def test_a_block_is_a_class_and_a_repeat_is_a_loop():
    shallow, deep = source("resnet50"), source("resnet152")
    assert classes(deep)[-5:] == ["ConvBn", "Projection", "Bottleneck", "Stage", "Resnet152"]
    assert "for i in range(count)" in deep
    assert len(deep.splitlines()) == len(shallow.splitlines())


def test_sizes_are_written_as_what_they_follow_from():
    text = source("densenet121")  # Here, 4 * in_channels happens to give the same numbers.
    assert "BnConv(in_channels + 32 * count, (in_channels + 32 * count) // 2, kernel=1)" in text
    assert "ConvBn(3, 64, kernel=7, stride=2)" in text


def test_users_text_stays_text(tmp_path):
    for index, text in enumerate(HOSTILE):
        spec = {"name": text, "description": text, "source": text, "input": [2], "layers": [{"linear": 2}]}
        path = tmp_path / f"a{index}.py"
        archspec.loads(json.dumps(spec)).export(path)
        tree = ast.parse(path.read_bytes())
        assert {type(node) for node in tree.body[1:]} == {ast.Import, ast.ImportFrom, ast.Assign, ast.ClassDef}
        visible = "".join(character for character in text if character.isprintable() and character != " ")
        assert "".join(ast.get_docstring(tree).split()).startswith(f"{visible}:{visible}{visible}Written")
    assert_clean(tmp_path)


@pytest.mark.parametrize("name", ["Chain", "tensor", "none", "3d", "value_error", "check_input", "ünï"])
def test_a_networks_name_hides_nothing_that_the_file_uses(name):
    text = assert_twin(archspec.loads(f"name: {name}\ninput: [2]\nlayers: [[linear: 2, relu]]"))
    assert len(set(classes(text))) == len(classes(text)) == 4
