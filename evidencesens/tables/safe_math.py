"""The LaTeX that may be set as mathematics.

Labels come from files that anyone may have written, so one passes only if it does nothing but set symbols.
"""

from __future__ import annotations

import re

# No real label is longer, and the limit keeps the recursion of the check shallow.
MAX_LATEX_LABEL = 200


def _set(*words: str) -> set[str]:
    return set(" ".join(words).split())


GREEK = _set(
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi",
    "psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
)
SYMBOLS = GREEK | _set(
    "varepsilon vartheta varphi varrho varpi ell hbar infty partial nabla prime star ast odot oplus perp",
    "parallel times cdot pm mp sim approx equiv propto leq geq langle rangle circ bullet dagger ddagger le ge in",
)
WORDS = _set("log ln exp sin cos tan sinh cosh tanh max min sum prod rm it cal quad")
FONTS = {"mathrm", "mathbf", "mathit", "mathcal", "mathsf", "mathtt"}
ACCENTS = {"hat", "bar", "tilde", "dot", "ddot", "vec", "widehat", "widetilde", "overline", "sqrt"}
TOKEN = re.compile(r"\\[A-Za-z]+|\\[,;! _%]|[A-Za-z0-9 {}_^()\[\]+\-*/=<>|.,:;!']")


def mathematics(label: str) -> str | None:
    """`label` between dollar signs, if it is well formed and uses only commands that set symbols."""
    label = re.sub(r"\\text(rm)?\b", r"\\mathrm", " ".join(label.strip("$ ").split()))
    tokens = TOKEN.findall(label)
    if not label or len(label) > MAX_LATEX_LABEL or "".join(tokens) != label:
        return None
    stack = [token for token in reversed(tokens) if token != " "]
    return f"${label}$" if _is_list(stack) and not stack else None


def _is_list(stack: list[str]) -> bool:
    """Whether the next tokens, up to a closing brace or the end, are atoms with their scripts. It consumes them."""
    scripts: set[str] = set()
    while stack and stack[-1] != "}":
        token = stack[-1]
        if token in "_^'":
            place = stack.pop().replace("'", "^")
            if place in scripts or not (token == "'" or _is_field(stack)):
                return False
            scripts.add(place)
            continue
        scripts = set()
        if token[1:] in ACCENTS or token == r"\frac":
            stack.pop()
            for _ in range(2 if token == r"\frac" else 1):
                if stack[-1:] == ["["] or not _is_field(stack):
                    return False
        elif token[1:] in WORDS or token[1:] in (",", ";", "!", " ", "_", "%"):
            stack.pop()
        elif not _is_field(stack, alone=True):
            return False
    return True


def _is_field(stack: list[str], alone: bool = False) -> bool:
    """Whether the next tokens can be a script or an argument: a symbol or a group. It consumes them.

    A font command needs braces around its argument, unless it stands `alone` in a list.
    """
    token = stack.pop() if stack else "}"
    if token[1:] in FONTS and (alone or stack[-1:] == ["{"]):
        return stack[-1:] != [token] and _is_field(stack)
    if token == "{":
        return _is_list(stack) and bool(stack) and stack.pop() == "}"
    return token[1:] in SYMBOLS or (len(token) == 1 and token not in "}_^'")
