"""Damaged specs: the bundled ones with a slip of the hand, and noise for the reader and the evaluator."""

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
    "layers from repeat for when name reuse head split add concat input part previous required $i $size 0 -1 1e9 [] {}"
)
ATOMS = "0 1 2 -1 0.5 63 1e18 true relu yes $a $list $layer $size $channels $i [] 'x' 1_0 0x1 $ ."
FUNCTIONS = "min max abs sum len int round ceil floor sqrt log2 range make_divisible eval"
OPERATORS = "+ - * / // % ** == != < >= and or in ^ , is"


def code_matches(pattern, text):
    """The matches outside comments and descriptions, where a slip could change the network."""
    prose = [range(*match.span()) for match in re.finditer(r"#.*|^\s*(description|source):.*", text, re.MULTILINE)]
    return [
        match for match in re.finditer(pattern, text, re.MULTILINE) if not any(match.start() in span for span in prose)
    ]


def misspelt(word, chance):
    place = chance.randrange(len(word))
    return word[:place] + chance.choice(["", word[place] * 2, chance.choice("aeios")]) + word[place + 1 :]


SLIPS = {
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
        return chance.choice(ATOMS.split()[: 16 if chance.random() < 0.9 else None])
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


def damaged(seed):
    """The kind of damage, the damaged text, and the text that it was made from, if any."""
    chance = random.Random(seed)
    kind = chance.choice([*SLIPS, "expression", "expression", "noise"])
    if kind == "noise":
        pieces = [*YAML_PIECES, *(f"{word}: " for word in WORDS.split()[:10]), "relu", "\n  ", "params: ", "edits: "]
        return kind, "input: [3]\n" + "".join(chance.choices(pieces, k=chance.randint(1, 25))), None
    if kind == "expression":
        value = expression(chance, 3)
        uses = [
            {"scale": value},
            {"relu": {}, "when": value},
            {"relu": {}, "repeat": f"min(9, {value})"},
            {"pad": value},
        ]
        uses += [{"from": f"group[{value}]"}, {"reshape": value}, {"for": {"x": value}, "$x": {}}, {"max_pool": value}]
        params = {"a": 3, "list": [1, [2, 3], 0.5], "layer": {"elu": 1}}
        layers = [{"repeat": 2, "when": "len([$a, $list, $layer]) > 0", "layers": ["relu", chance.choice(uses)]}]
        return kind, json.dumps({"input": [2, 4, 4], "params": params, "layers": layers}), None
    pattern, change = SLIPS[kind]
    while not (matches := code_matches(pattern, text := chance.choice(TEXTS))):
        pass
    match = chance.choice(matches)
    return kind, text[: match.start()] + change(match[0], chance) + text[match.end() :], text
