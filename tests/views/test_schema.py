import json
from pathlib import Path

import jsonschema
import pytest
import yaml

import archspec
from archspec.language.spec.keywords import CONSTRUCTS, FILE_KEYS, MODIFIERS
from archspec.language.spec.signatures import written_fields
from archspec.language.spec.sources import bundled_patches, bundled_specs
from archspec.language.spec.standard import STANDARD_FILE
from archspec.ops import OPS
from archspec.recipe import Recipe
from archspec.views.schema import spec_schema
from archspec.views.starter import BLANK

SCHEMA = spec_schema()
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
START = "input: [4, 8, 8]\nparams: {width: 4}\nlayers: [conv: {out: $width, kernel: 1}, "


def test_the_command_prints_a_valid_schema(cli):
    printed = json.loads(cli("schema").stdout)
    jsonschema.Draft7Validator.check_schema(printed)
    cli("schema", "-o", "schema.json")
    assert json.loads(Path("schema.json").read_text()) == printed == SCHEMA


@pytest.mark.parametrize(
    "path", [*bundled_specs().values(), *bundled_patches().values(), STANDARD_FILE], ids=lambda path: path.stem
)
def test_it_accepts_every_bundled_spec(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text("utf-8")))


def test_it_accepts_what_new_writes(cli):
    cli("new", "mine", "--from", "lenet5")
    for text in (BLANK, Path("mine.yaml").read_text("utf-8")):
        VALIDATOR.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "layer",
    [
        "ReLU",
        "relu: ",
        "conv: {out: 2 * 2, kernel: [1, $width], padding: SAME, bias: 'No', groups: 2.0}",
        "batch_norm: {eps: 1e-3, init: zeros}",
        "reshape: 256",
        "pad: [[0, 1], [1, 0]]",
        "scale: {by: [1, 2, 3, 4.5]}",
        "upsample: {like: input}",
        "{name: 3x3, when: $width > 2, repeat: 2, se: 2}",
        "[relu, [tanh]]",
        "concat: {for: {k: [1, 3]}, layers: [conv_bn: {out: 2, kernel: $k}]}",
        "{name: side, head: [relu]}",
        "bundle: [relu], pick: 0",
        "formula: {weights: {w: {shape: [$channels], init: he}}, let: {y: w * x}, result: y + 1}",
        "rearrange: {pattern: (c p) h w -> c (h p) w, sizes: {p: 2}}",
        "conv: {out: 12, kernel: 1}, attention: {heads: 2, over: [1]}",
        "network: {extends: [resnet18], params: {depths: [1, 1, 1, 1]}, until: stem}",
    ],
)
def test_it_accepts_what_check_accepts(layer):
    archspec.loads(f"{START}{layer}]")
    VALIDATOR.validate(yaml.safe_load(f"{START}{layer}]"))


@pytest.mark.parametrize(
    "rest",
    [
        "conv: {out: 8, kernal: 3}]",
        "conv_bn: {out: 8, kernel: 3, strides: 2}]",
        "conv: {out: width, kernel: 3}]",
        "conv: {out: 8, kernel: 3, padding: sme}]",
        "conv: {out: 8.5, kernel: 3}]",
        "relu: {inplace: true}]",
        "{relu: {}, repaet: 2}]",
        "add: {main: [[batch_norm: {epsilon: 0.1}]], skip: identity}]",
        "add: [relu]]",
        "split: {part: 2, layers: [relu]}]",
        "concat: {repeat: 2, layers: [max_pool: {size: 1}]}]",
        "relu]\nlayer: [relu]",
        "relu]\ndefaults: {conv: {biass: false}}",
        "relu]\ntrain: {epoch: 3}",
        "mine]\nblocks: {mine: {layers: [dropout: {rate: 0.1}]}}",
        "mine]\nblocks: {mine: {param: {}, layers: [relu]}}",
        "formula: {reslut: x}]",
        "formula: {result: x * w, weights: {w: {size: [4]}}}]",
        "network: {extends: resnet18, untl: stem}]",
        "relu]\nedits: [{change: conv}]",
        "relu]\nedits: [{remove: {evry: relu}}]",
        "relu]\nedits: [{after: relu, inserts: tanh}]",
        "relu]\nedits: [{replace: relu, with: {elu: {alfa: 1}}}]",
    ],
)
def test_it_refuses_slips_as_check_does(rest):
    with pytest.raises(archspec.SpecError):
        archspec.loads(START + rest)
    assert not VALIDATOR.is_valid(yaml.safe_load(START + rest))


@pytest.mark.parametrize(
    "rest",
    [
        "attention: {width: 2}]\nblocks: {attention: {params: {width: 1}, layers: [scale: $width]}}",
        "relu]\nedits: [{at: conv, change: {every: conv}, set: {bias: false}}]",
    ],
)
def test_it_accepts_own_names_and_aimed_edits(rest):
    archspec.loads(START + rest)
    VALIDATOR.validate(yaml.safe_load(START + rest))


def test_every_word_of_the_language_has_hover_text():
    layer = SCHEMA["definitions"]["layer"]["anyOf"][0]["properties"]
    groups = [(SCHEMA["properties"], FILE_KEYS), (layer, [*OPS, *CONSTRUCTS, *MODIFIERS, "se"])]
    groups += [(SCHEMA["properties"]["train"]["properties"], Recipe.model_fields)]
    groups += [
        (SCHEMA["definitions"][f"call_{key}"]["anyOf"][0]["properties"], written_fields(OPS[key]).model_fields)
        for key in OPS
    ]
    for properties, words in groups:
        assert [word for word in words if not properties[word]["description"]] == []
