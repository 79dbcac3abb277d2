"""Names, numbers and the user's text in LaTeX, spelled so that both TeX and MathJax read them."""

from __future__ import annotations

import re
from math import inf

from optdsl.render.text import printable

_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "  # noqa: SIM905
        "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega".split(),
        strict=True,
    )
)
# These are written in math mode, since MathJax knows next to no commands inside \text.
_SPECIAL = (
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"{\backslash}", "^": r"{\wedge}", "~": r"{\sim}", "<": "{<}", ">": "{>}", "|": "{|}"}
    | {letter: f"{{\\{word}}}" for letter, word in _GREEK.items()}
)
_AROUND_SPECIAL = re.compile(f"([{re.escape(''.join(_SPECIAL))}])")


def text(words: str) -> str:
    """Whatever it holds, it cannot start a command or end a group."""
    return "".join(
        _SPECIAL.get(part) or rf"\text{{{part}}}" for part in _AROUND_SPECIAL.split(printable(words)) if part
    )


def _letter(word: str) -> str | None:
    word = _GREEK.get(word, word)
    return "\\" + word if word in _GREEK.values() else word if len(word) == 1 and word.isascii() else None


def is_letter(word: str) -> bool:
    """Whether the name is set as one symbol, perhaps with a subscript."""
    return not name(word).startswith(("{", r"\mathit"))


def name(word: str) -> str:
    """`xi` is a Greek letter, `x1` and `x_max` have subscripts, and longer words are italic."""
    parts = re.fullmatch(r"([^\W\d_]+)(?:(\d+)|_([A-Za-z0-9]+))?", word)
    if parts and (letter := _letter(parts[1])):
        below = parts[2] or parts[3]
        if not below:
            return letter
        if below.isascii():
            return rf"{letter}_{{{below if below.isdigit() else _letter(below) or upright(below)}}}"
    escaped = word.replace("_", r"\_")
    return rf"\mathit{{{escaped}}}" if word.isascii() else f"{{{text(word)}}}"


def upright(word: str) -> str:
    return rf"\mathrm{{{word}}}"


def number(value: float) -> str:
    if abs(value) == inf:
        return "-" * (value < 0) + r"\infty"
    digits, _, exponent = repr(float(value) + 0.0).removesuffix(".0").partition("e")
    if not exponent:
        return digits
    return ("" if digits == "1" else rf"{digits} \cdot ") + f"10^{{{int(exponent)}}}"
