"""Text and tables as LaTeX that needs no package."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from evidencesens.tables.inline import pieces
from evidencesens.tables.parts import Listing, Table, TableCell, inline, is_number
from evidencesens.tables.safe_math import FONTS, GREEK, TOKEN, WORDS, mathematics

# Widths in ems of small type: a journal's column and page, the gap between columns, and the least for wrapped text.
COLUMN, PAGE, GAP, MIN_WRAPPED = 26.0, 53.0, 1.1, 8.0
# A float cannot run over pages, so a longer table is continued in another.
MAX_FLOAT_LINES = 44
_SIZES = {"small": 1.0, "footnotesize": 0.9}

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
    "\u2013": "\0",  # It becomes a dash once the hyphens have been kept apart.
    "±": r"$\pm$",
    "\u2026": r"\ldots{}",
}
_ACCENT_MARKS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c", "`'^~\"v", strict=True))


def text(words: str) -> str:
    """Any text, in ASCII that prints it. A letter that plain LaTeX lacks is shown by its code point."""
    shown = ""
    for plain, latex in pieces(words):
        piece = mathematics(latex) or _plain(plain)
        continues = piece.startswith("$") and shown.endswith("$") and not shown.endswith(r"\$")
        shown = f"{shown[:-1]}{{}}{piece[1:]}" if continues else shown + piece
    return shown


def _plain(words: str) -> str:
    escaped = re.sub(r"(?<![^ (])-(?=\d)", "$-$", "".join(map(_letter, words)))
    return re.sub("-(?=-)", "-{}", escaped).replace("\0", "--")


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
        if name in GREEK:
            return f"$\\{name}$"
    return f"U+{ord(letter):04X}"


def cell(content: TableCell) -> str:
    return text(inline(content))


def tabular(table: Table) -> str:
    """A tabular, with the table's notes at its foot."""
    natural, widths = _natural_widths(table), _widths(table)
    wraps = [width < needed for width, needed in zip(widths, natural, strict=True)]

    def line(cells: Sequence[TableCell]) -> str:
        shown = [r"\raggedright " * wrap + cell(content) for content, wrap in zip(cells, wraps, strict=True)]
        return " & ".join(shown) + r" \tabularnewline"

    layout = "".join(
        f"p{{{width:.1f}em}}" if wrap else "l" for width, wrap in zip(widths, wraps, strict=True)
    )
    across = rf"\multicolumn{{{len(widths)}}}{{p{{{max(_total(widths) - GAP, 2 * MIN_WRAPPED):.1f}em}}}}"
    notes = (
        [rf"{across}{{\footnotesize {text(' '.join(table.notes))}}} \tabularnewline"] if table.notes else []
    )
    body = [r"\hline", line(table.headers), r"\hline", *map(line, table.rows), r"\hline", *notes]
    return "\n".join([rf"\begin{{tabular}}{{{layout or 'l'}}}", *body, r"\end{tabular}", ""])


def floats(table: Table, label: str) -> str:
    """The table with its caption, one column wide if that is enough, and continued if it is longer than a page."""
    widths = _widths(table)
    name = "table" if _total(widths) <= COLUMN else "table*"
    pages: list[list[Sequence[TableCell]]] = [[]]
    lines_used = 0.0
    for row in table.rows:
        lines = max(-(-_width(content) // width) for content, width in zip(row, widths, strict=True))
        if pages[-1] and lines_used + lines > MAX_FLOAT_LINES:
            pages, lines_used = [*pages, []], 0
        pages[-1].append(row)
        lines_used += lines
    caption = rf"\caption{{{text(' '.join([table.caption, *table.notes]))}}}\label{{{label}}}"
    size = next((size for size, scale in _SIZES.items() if scale * _total(widths) <= PAGE), "scriptsize")
    setting = rf"\centering\{size}\setlength{{\tabcolsep}}{{0.55em}}\renewcommand{{\arraystretch}}{{1.2}}"
    written = []
    for rows in pages:
        body = tabular(replace(table, rows=rows, notes=()))
        written.append(f"\\begin{{{name}}}\n{caption}\n{setting}\n{body}\\end{{{name}}}\n")
        caption = rf"\caption{{Table~\ref{{{label}}}, continued.}}"
    return "".join(written)


def _width(content: TableCell) -> float:
    """Roughly how many ems a cell takes."""
    return sum(_math_width(latex) or 0.48 * len(plain) for plain, latex in pieces(inline(content)))


def _math_width(latex: str) -> float:
    if not mathematics(latex):
        return 0.0
    scripts = re.findall(r"[_^]\{([^{}]*)\}", latex)
    total = -0.15 * sum(len(TOKEN.findall(script)) for script in scripts)
    for token in TOKEN.findall(latex):
        if token in ("<", ">", "=", r"\sim", r"\pm", r"\times"):
            total += 1.3
        elif token[1:] in WORDS - {"rm", "it", "cal"}:
            total += 0.4 * len(token)
        elif token not in " {}^_" and token[1:] not in (*FONTS, "rm"):
            total += 0.3 if token in (".", r"\,") else 0.52
    return total


def _natural_widths(table: Table) -> list[float]:
    return [max(1.0, *map(_width, [header, *table.column(i)])) for i, header in enumerate(table.headers)]


def _total(widths: Sequence[float]) -> float:
    return sum(widths) + GAP * len(widths)


def _widths(table: Table) -> list[float]:
    """Each column's width. Where the page is too narrow, the widest columns of text give way."""
    natural = _natural_widths(table)
    # Neither a number nor a formula is ever broken.
    least = []
    for i, needed in enumerate(natural):
        formulae = [_math_width(latex) for content in table.column(i) for _, latex in pieces(inline(content))]
        least.append(needed if any(map(is_number, table.column(i))) else 1.1 * max(formulae, default=0.0))
    widths, most = natural, PAGE
    while _total(widths) > PAGE and most > MIN_WRAPPED:
        most -= 1
        widths = [min(needed, max(most, floor)) for needed, floor in zip(natural, least, strict=True)]
    return widths


def labelled_lines(listing: Listing) -> str:
    return "".join(
        f"\\noindent\\textbf{{{text(label)}:}} {_on_one_line(words)}\\par\n" for label, words in listing.lines
    )


def paragraphs(listing: Listing) -> str:
    return "".join(
        f"\\paragraph*{{{text(heading)}.}} {_on_one_line(words)}\n\n" for heading, words in listing.lines
    )


def _on_one_line(words: str) -> str:
    return text(words.replace("\n", "; "))
