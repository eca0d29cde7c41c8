"""Random formulas and patterns for a tensor of a given rank."""

from tests.properties.reference_formula import REDUCTIONS

BOUNDED = "relu relu6 silu mish hardswish hardsigmoid sigmoid tanh softplus abs sin cos erf"
AXES = "c d h w"


def formula(chance, rank, operands=("x",), local=False):
    """The fields of one that uses all its operands, the first of which has the result's shape before any cut.

    With `local` it only adds and multiplies by positive numbers, so that its gradient shows all that it reads.
    """
    x, fields = operands[0], {}
    weights = {"gain": {"shape": chance.choice([[1], ["$channels"] if operands == ("x",) else [1, 1][: rank + 1]])}}
    names = [*operands, *(weights if chance.random() < 0.5 else ())]
    if "gain" in names:
        fields["weights"] = weights
    elif chance.random() < 0.2:
        names.append("frozen")
        fields["weights"] = {"frozen": {**weights["gain"], "trainable": False}}

    def axes():
        return chance.choice(["channels", "-1", *["space", "1", f"[0, {rank}]"] * (rank > 0)])

    def term(depth):
        if depth == 0:
            return chance.choice(names)
        a, b = term(depth - 1), term(depth - 1)
        forms = [f"({a} + {b})", f"0.5 * {a}", f"{chance.choice(['sum', 'mean'])}({x} + {a}, channels)"]
        if not local:
            reduction = chance.choice([*REDUCTIONS, "softmax"])
            forms += [f"({a} - {b})", f"{a} * tanh({b})", f"{a} / (1 + ({b}) ** 2)", f"-{a}", f"(2 - {a})"]
            forms += [f"{chance.choice(BOUNDED.split())}({a})", f"{chance.choice(['minimum', 'maximum'])}({a}, {b})"]
            forms += [f"sqrt(abs({a}) + 1)", f"log(2 + sin({a}))", f"exp(cos({a}))", f"clamp({a}, -1, 0.5)"]
            forms += [f"{reduction}({x} * {a}, {axes()})"] * 4 + [f"{a} / count({x}, {axes()})"]
            forms += [f"(1 + sigmoid({a})) ** tanh({b})", f"{a} * len([$channels]) / 4"]
            axis, comparison = chance.randint(0, rank), chance.choice(["<", "<=", ">", ">="])
            forms += [f"({a} {comparison} 0.37)", f"where({a} {comparison} -0.21, {b}, 0.3)", f"{a} * detach({b})"]
            forms += [f"where(position({x}, {axis}) {chance.choice(['==', '!=', comparison])} 1, {a}, {b})"]
            forms += [f"{a} * cos(floor(position({x}, {axis}) / 2))"]
            forms += [f"cumsum({x} * {a}, {axis})", f"flip({x} + {a}, {axes()})"]
        return chance.choice(forms)

    whole = " + ".join([term(chance.randint(1, 2)), *names])
    axis, words = chance.randint(0, rank), " ".join(AXES.split()[1 : rank + 1])
    cut = ":, " * axis + chance.choice(["::2", "1:", ":-1", "1::3", "0", "-1"])
    endings = [f"y[{cut}]", f"concat([y, y[{cut}]], {axis})" if not (local and axis == 1) else "y"]
    if not local:
        endings += [f'einsum("c {words}, k {words} -> c k", y, tanh(y))'] * (rank > 0)
        endings += [f'einsum("c {words}, c -> {words or "c"}", y, token)', "token"]
    if chance.random() < 0.5:
        return {**fields, "result": whole}
    result = chance.choice(endings)
    if "token" in result:
        channels = "$channels" if operands == ("x",) else "$channels[0]"
        if result == "token" or not rank:
            result = f'einsum("c {words}, c k -> k {words}", y, token)'
        fields["weights"] = {
            **fields.get("weights", {}),
            "token": {"shape": [channels, 3][: 1 + ("k" in result.split())]},
        }
    return {**fields, "let": {"y": whole}, "result": result}


def pattern(chance, shape, local=False):
    """The fields of a `rearrange` that splits an axis, shuffles them all and joins some."""
    names = AXES.split()[: len(shape)]
    place = chance.randrange(len(names))
    factor = chance.choice([each for each in (1, 2, 3) if shape[place] % each == 0 or chance.random() < 0.1])
    left = [f"({name} p)" if chance.random() < 0.5 else f"(p {name})" for name in names[place : place + 1]]
    groups = [[name] for name in names]
    if not local:
        chance.shuffle(groups)
    if len(groups) > 1 and not local and chance.random() < 0.3:
        groups[0] += groups.pop()
    if len(groups) < 4 and not local and chance.random() < 0.3:
        groups.append([])
    # Fields are judged along the long axis, over all positions along the others, so no part of it may move there.
    group = groups[-1] if not groups[-1] else chance.choice(groups[:2] if local and place == 1 else groups)
    group.insert(chance.randint(0, len(group)), "p")
    right = " ".join(f"({' '.join(group)})" for group in groups)
    return {"pattern": f"{' '.join([*names[:place], *left, *names[place + 1 :]])} -> {right}", "sizes": {"p": factor}}
