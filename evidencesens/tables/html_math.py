"""Checked LaTeX as ordinary HTML, which needs no script or font, and can be searched and copied."""

from __future__ import annotations

import html
import re
import unicodedata

from evidencesens.tables.safe_math import FONTS, GREEK, TOKEN

_SIGNS = {
    "varepsilon": "ε", "vartheta": "ϑ", "varphi": "φ", "varrho": "\u03f1", "varpi": "ϖ", "ell": "\u2113", "hbar": "ħ",
    "infty": "∞", "partial": "∂", "nabla": "∇", "prime": "\u2032", "star": "⋆", "ast": "*", "odot": "⊙",
    "oplus": "⊕", "perp": "⊥", "parallel": "∥", "times": "\xd7", "cdot": "·", "mp": "∓", "langle": "⟨",
    "rangle": "⟩", "circ": "∘", "bullet": "•", "dagger": "†", "ddagger": "‡", "sum": "Σ", "prod": "Π",
    "pm": " ± ", "sim": " ~ ", "approx": " ≈ ", "equiv": " ≡ ", "propto": " ∝ ", "in": " ∈ ", "leq": " ≤ ",
    "le": " ≤ ", "geq": " ≥ ", "ge": " ≥ ", "<": " < ", ">": " > ", "=": " = ", "-": "\u2212", "'": "\u2032",
    "quad": " ", "\\,": "\u2009", "\\;": " ", "\\ ": " ", "\\!": "",
}  # fmt: skip
_ACCENT_MARKS = {
    "hat": "\u0302", "widehat": "\u0302", "tilde": "\u0303", "widetilde": "\u0303", "bar": "\u0304",
    "overline": "\u0305", "dot": "\u0307", "ddot": "\u0308", "vec": "\u20d7",
}  # fmt: skip


def math_html(latex: str) -> str:
    """`latex` must have passed `safe_math.mathematics`."""
    # As in TeX, a space after a command or at the end of a group shows nothing.
    latex = re.sub(r"(?<=[^\\]) +(?=[}_^])|(?<=[{_^]) +", "", latex)
    tokens = TOKEN.findall(latex)
    kept = [
        t for before, t in zip(["", *tokens], tokens, strict=False) if t != " " or not before[1:].isalpha()
    ]
    shown = re.sub(" +", " ", _list(kept[::-1], italic=True)).replace("</i><i>", "").strip(" ")
    return f'<span style="white-space: nowrap">{shown}</span>'


def _list(stack: list[str], italic: bool) -> str:
    """The tokens up to a closing brace or the end. It consumes them, and the brace."""
    shown = ""
    while stack and stack[-1] != "}":
        if stack[-1] in (r"\rm", r"\it", r"\cal"):
            italic = stack.pop() != r"\rm"
        else:
            shown += _field(stack, italic)
    del stack[-1:]
    return shown


def _field(stack: list[str], italic: bool) -> str:
    token = stack.pop()
    name = token.removeprefix("\\")

    def argument(italic: bool = italic) -> str:
        while stack[-1] == " ":
            stack.pop()
        return _field(stack, italic)

    if token == "{":
        return _list(stack, italic)
    if token in ("_", "^"):
        tag = "sub" if token == "_" else "sup"
        return f"<{tag}>{argument()}</{tag}>"
    if name in FONTS:
        return argument(name in ("mathit", "mathcal"))
    if name in _ACCENT_MARKS:
        return re.sub(r"(?=(</\w+>)*$)", _ACCENT_MARKS[name], argument(), count=1)
    if name == "sqrt":
        return f"√({argument()})"
    if name == "frac":
        return f"({argument()})/({argument()})"
    if name in GREEK:
        case = "SMALL" if name.islower() else "CAPITAL"
        name = unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")
        italic = name.islower()
    if len(name) == 1 and name.isalpha():
        return f"<i>{name}</i>" if italic else name
    sign = _SIGNS.get(token, _SIGNS.get(name))
    if sign is None and name.isalpha() and stack[-1:] not in (["_"], ["("]):
        return name + "\u2009"  # It is the name of a function, such as ln.
    return html.escape(name if sign is None else sign)
