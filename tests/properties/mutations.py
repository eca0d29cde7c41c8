"""Damaged specs: the bundled ones with a typo, and noise for the reader and the evaluator."""

import json
import random
import re

from archspec.language.spec.sources import bundled_specs

TEXTS = [path.read_text("utf-8") for path in bundled_specs().values()]
YAML_PIECES = [
    *"{}[],:-#&*!|>'\"%@`?\t\n \\\x00\ufeff\u2028é：“",
    ": ",
    "- ",
    "&a ",
    "*a",
    "<<: ",
    "---\n",
    "!!int ",
    "null",
]
WORDS = (
    "layers from repeat for when name reuse head split add concat input part previous required $i $size 0 -1 1e9 [] {} "
    "bundle pick network formula until every at $run $runs $default"
)
ATOMS = "0 1 2 -1 0.5 63 1e18 true relu yes $a $list $layer $size $channels $i $runs $default [] 'x' 1_0 0x1 $ ."
FUNCTIONS = "min max abs sum len int round ceil floor sqrt exp log log2 range make_divisible gcd eval"
PARAMS = {"a": 3, "list": [1, [2, 3], 0.5], "layer": {"elu": 1}}
TENSOR_FUNCTIONS = "relu exp sqrt sum mean var max softmax count minimum clamp concat einsum $a __import__"
OPERATORS = "+ - * / // % ** == != < >= and or in ^ , is"


def code_matches(pattern, text):
    """The matches outside comments and descriptions, where a typo could change the network."""
    prose = [range(*match.span()) for match in re.finditer(r"#.*|^\s*(description|source):.*", text, re.MULTILINE)]
    return [
        match for match in re.finditer(pattern, text, re.MULTILINE) if not any(match.start() in span for span in prose)
    ]


def misspelt(word, chance):
    place = chance.randrange(len(word))
    return word[:place] + chance.choice(["", word[place] * 2, chance.choice("aeios")]) + word[place + 1 :]


TYPOS = {
    "drop a line": (r"^ *[^\s#].*\n", lambda text, chance: ""),
    "shift an indent": (
        r"^ *(?=[^\s#])",
        lambda text, chance: " " * max(0, len(text) + chance.choice([-4, -2, -1, 1, 2, 4])),
    ),
    "misspell a word": (r"[A-Za-z_]{2,}", misspelt),
    "remove a $": (r"\$", lambda text, chance: ""),
    "drop a mark": (r"[-:,{}\[\]\"]|(?<=:) ", lambda text, chance: ""),
    "swap a word": (r"\$?\w+", lambda text, chance: chance.choice(WORDS.split())),
    "add noise": (r".", lambda text, chance: text + "".join(chance.choices(YAML_PIECES, k=chance.randint(1, 3)))),
}


def expression(chance, depth):
    if depth == 0 or chance.random() < 0.2:
        return chance.choice(ATOMS.split()[: 18 if chance.random() < 0.9 else None])
    first, second, third = (expression(chance, depth - 1) for _ in range(3))
    operator, function = chance.choice(OPERATORS.split()), chance.choice(FUNCTIONS.split())
    forms = [f"({first} {operator} {second})", f"{function}({first})", f"{function}({first}, {second})", f"-{first}"]
    return chance.choice(
        [
            *forms,
            f"({first} if {second} else {third})",
            f"[{first}, {second}]",
            f"{first}[{second}:{third}]",
            f"$list[{first}]",
        ]
    )


def formula(chance, depth):
    if depth == 0 or chance.random() < 0.2:
        return chance.choice(["x", "x", "x", "w", chance.choice([*ATOMS.split(), "space", "channels", "...", "None"])])
    a, b, number = formula(chance, depth - 1), formula(chance, depth - 1), expression(chance, chance.randint(0, 1))
    function, operator = chance.choice(TENSOR_FUNCTIONS.split()), chance.choice([*OPERATORS.split()[:7], "+", "*", "@"])
    forms = [f"({a} {operator} {b})", f"({a} {operator} {number})", f"{function}({a})", f"{function}({a}, {b})"]
    forms += [f"{function}({a}, {number})", f"{a}[{number}]", f"{a}[:, {number}:]", f"concat([{a}, {b}], {number})"]
    forms += [f'einsum("{axes(chance)}, {axes(chance)} -> {axes(chance)}", {a}, {b})', f"({a} if {number} else {b})"]
    return chance.choice([*forms, f"-{a}"])


def axes(chance):
    return " ".join(
        chance.choices(["c", "h", "w", "c", "h", "w", "p", "(", ")", "(h w)", "1", "...", "2"], k=chance.randint(0, 4))
    )


def edit(chance):
    target = chance.choice(["a", "relu", "stage", "block", "add", "add.0", "stage.block", "conv_bn"])
    target = (
        {"every": chance.choice(["relu", "unit", "conv", "conv_bn", "identity"])} if chance.random() < 0.5 else target
    )
    layers = ["relu", "unit", ["relu", "unit"], [], {"from": "a"}, {"reuse": "a"}, {"relu": {}, "repeat": 2}]
    layers += [{"unit": {}, "when": False}, {"scale": "$run / $runs"}, {"bundle": ["relu", "abs"]}, {"head": ["relu"]}]
    layer = chance.choice([*layers, {"network": {"layers": ["relu"]}}])
    fields = {chance.choice(["act", "out", "stride"]): chance.choice([2, layer])}
    actions = [{"after": target, "insert": layer}, {"before": target, "insert": layer}, {"remove": target}]
    action = chance.choice([*actions, {"replace": target, "with": layer}, {"change": target, "set": fields}])
    at = chance.choice(
        ["stage", "stage[1:]", "stage[0].block[-1]", "stage[::-1].block", "a", f"stage[{expression(chance, 1)}]"]
    )
    return {**action, **chance.choice([{}, {}, {"in": "unit"}]), **chance.choice([{}, {"at": at}])}


def bundled(chance, depth, start):
    """Any layer, where a bundle may arrive."""
    member = chance.choice(["a", "b", 0, 1, -1, 2])
    path = chance.choice([start, f"a.{member}", f"a[{member}]", f"input.{member}", "input", "a[len($channels) - 1]"])
    layers = [{"pick": member}, {"from": path}, {"from": path, "pick": member}, {"upsample": {"like": path}}]
    layers += [{"reuse": path}, {"formula": "a * b"}, {"formula": "x + 1"}, "attention", "identity", "relu"]
    if depth:
        first, second = (bundled(chance, depth - 1, start) for _ in range(2))
        layers += [{key: [[first], [second]]} for key in ("bundle", "bundle", "add", "concat")]
        layers += [{"bundle": {"a": first, "b": second}}, {"repeat": 2, "layers": [first]}, {"head": [first]}]
        layers += [{"split": {"parts": 2, "layers": [first]}}, {"dense_block": {"count": 2, "layers": [first]}}]
        layers += [{"network": {"layers": [first, second]}}, *[{"unit": path}] * 3 * (start == "a")]
    return chance.choice(layers)


def damaged(seed, kinds=()):
    """The kind of damage, the damaged text, and the text that it was made from, if any."""
    chance = random.Random(seed)
    kind = chance.choice(kinds or [*TYPOS, "expression", "expression", "noise", "formula", "edits", "bundles"])
    if kind == "bundles":
        blocks = {"unit": {"params": {"skip": "input"}, "layers": [bundled(chance, 1, "$skip") for _ in range(2)]}}
        layers = [{"name": "a", "bundle": chance.choice([{"a": "relu", "b": "abs"}, ["relu", {"max_pool": 2}]])}]
        layers += [bundled(chance, 2, "a") for _ in range(chance.randint(1, 2))]
        return kind, json.dumps({"input": [6, 4, 4], "blocks": blocks, "layers": layers}), None
    if kind == "noise":
        pieces = [*YAML_PIECES, *(f"{word}: " for word in WORDS.split()[:10]), "relu", "\n  ", "params: ", "edits: "]
        return kind, "input: [3]\n" + "".join(chance.choices(pieces, k=chance.randint(1, 25))), None
    if kind == "formula":
        fields = {"weights": {"w": {"shape": chance.choice([[2], [1, 4], expression(chance, 1)])}}}
        layer = chance.choice(
            [{"formula": {**fields, "result": f"x * w + {formula(chance, 2)}"}}] * 3
            + [{"rearrange": {"pattern": f"{axes(chance)} -> {axes(chance)}", "sizes": chance.choice([{}, {"p": 2}])}}]
        )
        layers = [{"repeat": 2, "when": "len([$a, $list, $layer]) > 0", "layers": [layer]}]
        return kind, json.dumps({"input": [2, 4, 4], "params": PARAMS, "layers": layers}), None
    if kind == "edits":
        blocks = {
            "unit": {"layers": [{"name": "a", "abs": {}}, {"add": [{"conv_bn": {"out": 2, "kernel": 1}}, "relu"]}]}
        }
        stage = {"name": "stage", "repeat": 2, "layers": [{"name": "block", "repeat": 2, "unit": {}}]}
        spec = {
            "blocks": blocks,
            "layers": [{"name": "a", "relu": {}}, stage, {"reuse": chance.choice(["a", "stage.1"])}],
        }
        spec["edits"] = [edit(chance) for _ in range(chance.randint(1, 3))]
        if chance.random() < 0.3:
            until = chance.choice(["stage", "stage.1.block", "stage[-1].block.0.a", "stage.0.block.1.add.0", "reuse"])
            spec = {"layers": [{"network": {**spec, "until": until}}]}
        return kind, json.dumps({"input": [2, 4, 4], **spec}), None
    if kind == "expression":
        value = expression(chance, 3)
        uses = [
            {"scale": value},
            {"relu": {}, "when": value},
            {"relu": {}, "repeat": f"min(9, {value})"},
            {"pad": value},
        ]
        uses += [{"from": f"group[{value}]"}, {"reshape": value}, {"for": {"x": value}, "$x": {}}, {"max_pool": value}]
        layers = [{"repeat": 2, "when": "len([$a, $list, $layer]) > 0", "layers": ["relu", chance.choice(uses)]}]
        return kind, json.dumps({"input": [2, 4, 4], "params": PARAMS, "layers": layers}), None
    pattern, change = TYPOS[kind]
    while not (matches := code_matches(pattern, text := chance.choice(TEXTS))):
        pass
    match = chance.choice(matches)
    return kind, text[: match.start()] + change(match[0], chance) + text[match.end() :], text
