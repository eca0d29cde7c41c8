"""The words of the language, with what each takes and means. The parser, the writer, the schema and the editor read
these tables, so a new construct or key starts here.
"""

from typing import Literal, NamedTuple

from pydantic import Field

from archspec.ops.fields import Boolean, Count, Fields, Natural, NonNegative

FORMAT = 1  # The version of the language that this release reads and writes.
BUILTIN = "builtin."  # Before a key, it means the op or construct even if a block has that name.


class DenseBlockFields(Fields):
    count: Natural = Field(description="Number of copies.")


class SplitFields(Fields):
    parts: Count = Field(description="Number of equal slices.")


class HeadFields(Fields):
    training_only: Boolean = Field(default=False, description="Whether it is left out in eval mode.")
    loss_weight: NonNegative = Field(default=1.0, description="Its weight in the training loss.")


# What follows a construct's key.
Form = Literal[
    "list",  # A list of layers.
    "branches",  # A list or a mapping of branches, or `{for or repeat, layers}`.
    "fields",  # A mapping of its fields and `layers`. If it needs no field, the list of layers alone will do.
    "reference",
    "value",
    "spec",
]


class ConstructType(NamedTuple):
    form: Form
    description: str
    example: str
    fields: type[Fields] | None = None
    is_join: bool = False  # Whether it makes one tensor of its branches.
    has_passes: bool = False  # Whether its layers see `$i`, `$first` and `$last`.
    is_original: bool = True  # A block cannot have the name of a construct of the first release.

    @property
    def needs_fields(self) -> bool:
        return self.fields is not None and any(field.is_required() for field in self.fields.model_fields.values())


_BRANCHES = "Takes a mapping or a list of branches, or `{for or repeat, layers}` for one branch per pass."

CONSTRUCTS = {
    "layers": ConstructType("list", "Layers that run one after another.", "layers: [batch_norm, relu]"),
    "concat": ConstructType(
        "branches",
        f"Joins the branches' channels, in the order written. {_BRANCHES}",
        "concat: [identity, conv: {out: 8, kernel: 1}]",
        is_join=True,
    ),
    "add": ConstructType(
        "branches",
        f"Adds branches of equal shape. {_BRANCHES}",
        "add: [identity, conv_bn: {out: $channels, kernel: 3}]",
        is_join=True,
    ),
    "multiply": ConstructType(
        "branches",
        f"Multiplies branches of equal rank; sizes of 1 are broadcast. {_BRANCHES}",
        "multiply: [identity, [global_avg_pool, sigmoid]]",
        is_join=True,
    ),
    "dense_block": ConstructType(
        "fields",
        "Each copy of `layers` reads the block's input and all earlier copies, concatenated.",
        "dense_block: {count: 4, layers: [conv_bn: {out: 12, kernel: 3}]}",
        DenseBlockFields,
        has_passes=True,
    ),
    "split": ConstructType(
        "fields",
        "Runs `layers` on equal slices of the channels. Inside, `from: part` and `from: previous` exist.",
        "split: {parts: 4, layers: [conv_bn: {out: $channels, kernel: 3}]}",
        SplitFields,
        has_passes=True,
    ),
    "reuse": ConstructType("reference", "Runs an earlier layer again with the same weights.", "[prelu, reuse: prelu]"),
    "head": ConstructType(
        "fields",
        "A further output under this layer's name. The main path goes on from the head's input.",
        "{name: aux, head: [global_avg_pool, flatten, linear: 10]}",
        HeadFields,
    ),
    "bundle": ConstructType(
        "branches",
        f"Passes on the results of all its branches, under their names or numbers. {_BRANCHES}",
        "bundle: {fine: identity, coarse: [avg_pool: 2]}",
        is_original=False,
    ),
    "pick": ConstructType(
        "value",
        "Gives one member of a bundle, by its name or number.",
        "[bundle: {same: identity, other: relu}, pick: other]",
        is_original=False,
    ),
    "network": ConstructType(
        "spec",
        "Runs another spec as a layer, without its heads. Its params, blocks and defaults are its own.",
        "network: {extends: resnet18, until: stage}",
        is_original=False,
    ),
}

MODIFIERS = {
    "name": "The layer's part of its path.",
    "when": "If false, the layer passes its input on; a branch is left out.",
    "from": (
        "Read this tensor instead of the one before: `input`, the path of an earlier layer, a slice of a loop's "
        "passes such as `pool[:]`, or a backbone's feature map such as `backbone@16`."
    ),
    "repeat": "Run this many times, each with its own weights. `$i`, `$first` and `$last` tell the passes apart.",
    "for": "Run once per item, as in `{width: [64, 128]}`. The lists advance together.",
}

FILE_KEYS = {
    "name": "The network's name; the file's if not given.",
    "description": "A line of text.",
    "source": "The paper.",
    "extends": "A spec to start from: a bundled one's name, or a path from this file. A list is merged in order.",
    "format": "The version of the language.",
    "input": "One sample's shape: channels, then 0 to 3 sizes. For several inputs, a mapping of name to shape.",
    "params": "Named values, used as `$name`. `--set name=value` overrides one.",
    "defaults": "Field values for every use of an op or block, as in `{batch_norm: {eps: 1e-3}}`.",
    "blocks": "Reusable pieces, called by name like an op.",
    "layers": "The network. Each layer reads the output of the one before.",
    "edits": "Changes to the inherited layers, applied in order.",
    "train": "The training recipe.",
}

BLOCK_KEYS = {
    "params": "The block's arguments, each with its default or `required`.",
    "layers": CONSTRUCTS["layers"].description,
    "description": FILE_KEYS["description"],
}

NETWORK_KEYS = {
    "extends": FILE_KEYS["extends"],
    "params": "Values for its params, evaluated here.",
    "until": 'The last layer to run: a path such as `stage.2`, or a stride such as `"@32"`.',
    **{key: FILE_KEYS[key] for key in ("defaults", "blocks", "layers", "edits")},
    "spec": "The whole spec, as weights files and runs store it.",
}

WEIGHT_KEYS = {
    "shape": "Its sizes, as in `[$channels]`.",
    "init": "A number, one of conv's words, or `stored` for values that only a weights file has.",
    "trainable": "If false, it is a buffer: stored, never trained, and not counted as a parameter.",
}

# Each action of an edit, with the key that holds what it puts there.
PAYLOAD_KEYS = {"after": "insert", "before": "insert", "replace": "with", "change": "set", "remove": None}
EDIT_KEYS = {
    "after": "The path of the layer that `insert` goes after, or `{every: KEY}`.",
    "before": "The path of the layer that `insert` goes before, or `{every: KEY}`.",
    "replace": "The path of the layer that `with` replaces, or `{every: KEY}`. Name and modifiers stay.",
    "change": "The path of the call whose fields `set` alters, or `{every: KEY}`.",
    "remove": "The path of the layer to remove, or `{every: KEY}`.",
    "insert": "The new layers.",
    "with": "The new layer.",
    "set": "The new fields. The others stay.",
    "in": "The block to change, and so every use of it. Without it, the spec's `layers`.",
    "at": "Only the places whose path starts so, as in `stage[2:].block[-1]`.",
}

LOOP_VARIABLES = {
    "i": "The number of this pass of the innermost loop, from 0.",
    "first": "Whether this is the first pass of the innermost loop.",
    "last": "Whether this is the last pass of the innermost loop.",
}
SHAPE_VARIABLES = {
    "channels": "The channels of the tensor that arrives at this layer.",
    "size": "The list of spatial sizes of the tensor that arrives at this layer.",
    "in_channels": "The channels at the input of the enclosing block.",
}
# These came after the first release, so a spec's own params of the same names beat them.
LATER_VARIABLES = {
    "run": "Which run of this layer it is in the whole network, from 0.",
    "runs": "How many runs of this layer the whole network has.",
    "default": "An argument with this value counts as not given.",
}
