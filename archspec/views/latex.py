"""Text and tables for LaTeX. They need the booktabs package and no other."""

import re
import unicodedata
from collections.abc import Sequence

from archspec.diagnostics import printable

_COMMANDS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[*`"},  # After \\ or in a ligature they would be commands.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "×": r"$\times$",
    "±": r"$\pm$",
    "→": r"$\rightarrow$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "–": "--{}",
    "—": "---{}",
    "†": r"$\dagger$",
    "°": r"$^\circ$",
    "µ": r"$\mu$",  # The micro sign.
    **{
        letter: f"$\\{name.lower() if letter.islower() else name.title()}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
        for name in [unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")]
    },
}
_SPECIAL = re.compile(r"-(?=-)|[^ A-Za-z0-9.,:;()/+='!?@\]-]")
_KNOWN_LETTER = re.compile(r"(?![ÐÞðþ÷])[À-ÿ]")  # pdfLaTeX's default fonts have these.


def latex_text(text: str) -> str:
    """Users' text, kept from becoming markup."""
    return _SPECIAL.sub(lambda found: _character(found[0]), printable(text))


def _character(character: str) -> str:
    if character == "-":
        return "-{}"
    if character in _COMMANDS or _KNOWN_LETTER.match(character):
        return _COMMANDS.get(character, character)
    # pdfLaTeX stops at a character that its fonts lack; XeLaTeX and LuaLaTeX take any.
    return rf"\ifdefined\Umathchar {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"


def tabular(columns: str, *sections: Sequence[Sequence[str]]) -> str:
    """Rows of cells that are LaTeX already, with a rule between one section and the next."""
    parts = ("".join(" & ".join(row) + " \\\\\n" for row in section) for section in sections)
    body = "\\midrule\n".join(parts)
    return f"\\begin{{tabular}}{{{columns}}}\n\\toprule\n{body}\\bottomrule\n\\end{{tabular}}\n"
