"""Text, labels and tables as LaTeX.

Labels come from files that anyone may have written, so one passes only if it does nothing but set symbols.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence

from evidencesens.tables.numerals import Number
from evidencesens.tables.parts import Label, Listing, Table, TableCell, cell_text, is_number

# No real label is longer, and the limit keeps the recursion of the check shallow.
MAX_LATEX_LABEL = 200
# A column wraps if it has a longer text than this.
MAX_UNWRAPPED_TEXT = 24
# The letters that fit across a page in small type.
LETTERS_PER_LINE = 125


def _set(*words: str) -> set[str]:
    return set(" ".join(words).split())


_GREEK = _set(
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi",
    "psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
)
_SYMBOLS = _GREEK | _set(
    "varepsilon vartheta varphi varrho varpi ell hbar infty partial nabla prime star ast odot oplus perp",
    "parallel times cdot pm mp sim approx equiv propto leq geq langle rangle circ bullet dagger",
)
_WORDS = _set("log ln exp sin cos tan sinh cosh tanh max min sum prod rm it cal quad")
_FONTS = {"mathrm", "mathbf", "mathit", "mathcal", "mathsf", "mathtt"}
_ACCENTS = {"hat", "bar", "tilde", "dot", "ddot", "vec", "widehat", "widetilde", "overline", "sqrt"}
_TOKEN = re.compile(r"\\[A-Za-z]+|\\[,;! _%]|[A-Za-z0-9 {}_^()\[\]+\-*/=<>|.,:;!']")

_ESCAPES = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # A row's \\ would take them as its options.
    **{letter: f"${letter}$" for letter in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\^{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "\u201c": "``",
    "\u201d": "''",
    "±": r"$\pm$",
    "\u2026": r"\ldots{}",
}
_ACCENT_MARKS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c", "`'^~\"v", strict=True))


def text(words: str) -> str:
    """Any text, in ASCII that prints it. A letter that plain LaTeX lacks is shown by its code point."""
    escaped = re.sub(r"(?<![^ (])-(?=\d)", "$-$", "".join(map(_letter, words)))
    return re.sub("-(?=-)", "-{}", escaped)


def _letter(letter: str) -> str:
    if letter in _ESCAPES or " " <= letter <= "~":
        return _ESCAPES.get(letter, letter)
    if letter.isspace():
        return " "
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENT_MARKS:
        return f"\\{_ACCENT_MARKS[marks[0]]}{{{base}}}"
    unicode_name = unicodedata.name(letter, "").replace("LAMDA", "LAMBDA")
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicode_name):
        name = greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
        if name in _GREEK:
            return f"$\\{name}$"
    return f"U+{ord(letter):04X}"


def mathematics(label: str) -> str | None:
    """`label` between dollar signs, if it is well formed and uses only commands that set symbols."""
    label = re.sub(r"\\text(rm)?\b", r"\\mathrm", " ".join(label.strip("$ ").split()))
    tokens = _TOKEN.findall(label)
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
        if token[1:] in _ACCENTS or token == r"\frac":
            stack.pop()
            for _ in range(2 if token == r"\frac" else 1):
                if stack[-1:] == ["["] or not _is_field(stack):
                    return False
        elif token[1:] in _WORDS or token[1:] in (",", ";", "!", " ", "_", "%"):
            stack.pop()
        elif not _is_field(stack, alone=True):
            return False
    return True


def _is_field(stack: list[str], alone: bool = False) -> bool:
    """Whether the next tokens can be a script or an argument: a symbol or a group. It consumes them.

    A font command needs braces around its argument, unless it stands `alone` in a list.
    """
    token = stack.pop() if stack else "}"
    if token[1:] in _FONTS and (alone or stack[-1:] == ["{"]):
        return stack[-1:] != [token] and _is_field(stack)
    if token == "{":
        return _is_list(stack) and bool(stack) and stack.pop() == "}"
    return token[1:] in _SYMBOLS or (len(token) == 1 and token not in "}_^'")


def cell(content: TableCell) -> str:
    if isinstance(content, Label):
        return (mathematics(content.latex) or text(content.name)) + text(content.rest)
    if isinstance(content, Number) and not content.withheld:
        return f"${_number(content)}$"
    return text(cell_text(content))


def _number(number: Number) -> str:
    shown = _digits(number.value) or "{,} ".join(f"{sign} {_digits(bound)}" for sign, bound in number.bounds)
    if number.error:
        shown += rf" \pm {_digits(number.error)}"
    if number.exponent is not None:
        shown = rf"({shown})\times10^{{{number.exponent}}}"
    return rf"{shown}\ ({_digits(number.level)})" if number.level else shown


def _digits(digits: str) -> str:
    """One figure as Python formats it, such as 1.5e-05, 1,200 or 95%."""
    mantissa, _, exponent = digits.replace("%", r"\%").replace(",", "{,}").partition("e")
    return rf"{mantissa}\times10^{{{int(exponent)}}}" if exponent else mantissa


def tabular(table: Table, long: bool = False) -> str:
    """A tabular that needs no package or, if `long`, a captioned longtable that runs over pages."""
    widths = _widths(table)

    def line(cells: Sequence[TableCell]) -> str:
        shown = []
        for content, width in zip(cells, widths, strict=True):
            shown.append(rf"\raggedright {cell(content)}" if width else cell(content))
        return " & ".join(shown) + r" \tabularnewline"

    name = "longtable" if long else "tabular"
    layout = "".join(rf"p{{{width:.2f}\linewidth}}" if width else "l" for width in widths) or "l"
    head = [r"\hline", line(table.headers), r"\hline"]
    if long:
        head = [rf"\caption{{{text(table.caption)}}}\\", *head, r"\endfirsthead", *head, r"\endhead"]
    body = [line(row) for row in table.rows]
    across = rf"\multicolumn{{{len(widths)}}}{{p{{0.9\linewidth}}}}"
    notes = [rf"{across}{{{text(note)}}} \tabularnewline" for note in table.notes]
    return "\n".join(
        [rf"\begin{{{name}}}{{{layout}}}", *head, *body, r"\hline", *notes, rf"\end{{{name}}}", ""]
    )


def _widths(table: Table) -> list[float]:
    """Each column's fraction of the line, or 0 for one that does not wrap.

    The columns that wrap share what the others leave, in proportion to the square root of their longest text.
    """
    needs, letters_taken = [], 0
    for i, header in enumerate(table.headers):
        column = [header, *table.column(i)]
        longest = max(len(cell_text(content)) for content in column)
        if any(len(cell_text(content)) > MAX_UNWRAPPED_TEXT and not is_number(content) for content in column):
            needs.append(math.sqrt(longest))
        else:
            needs.append(0.0)
            letters_taken += longest + 2
    # The gaps between columns take some of the line, and the text keeps a readable width however many there are.
    left = max(0.94 - letters_taken / LETTERS_PER_LINE, 0.3)
    return [left * need / sum(needs) if need else 0.0 for need in needs]


def labelled_lines(listing: Listing) -> str:
    return "".join(
        f"\\noindent\\textbf{{{text(label)}:}} {_on_one_line(words)}\\par\n" for label, words in listing.lines
    )


def paragraphs(listing: Listing) -> str:
    return "".join(
        f"\\paragraph{{{text(heading)}.}} {_on_one_line(words)}\n\n" for heading, words in listing.lines
    )


def _on_one_line(words: str) -> str:
    return text(words.replace("\n", "; "))
