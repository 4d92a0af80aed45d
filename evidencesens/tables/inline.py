"""Mathematics within a line of text. It is held both as plain text and as LaTeX, and each renderer takes one.

The marks are letters that Unicode leaves for private use, so marked text is an ordinary string and goes through
f-strings. A user who types them gains nothing, since all LaTeX is checked where it is set.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from evidencesens.messages import edited

_MARKED = re.compile("\ue000([^\ue000-\ue002]*)\ue001([^\ue000-\ue002]*)\ue002")


def marked(plain: str, latex: str) -> str:
    """Mathematics that reads as `plain` wherever `latex` cannot be set."""
    return f"\ue000{plain}\ue001{latex}\ue002" if latex else plain


def unmarked(text: str) -> str:
    return edited(text, lambda words: _MARKED.sub(r"\1", words))


def pieces(text: str) -> Iterator[tuple[str, str]]:
    """Each stretch of `text` as plain text, with its LaTeX if it is mathematics and otherwise with ""."""
    parts = _MARKED.split(text)
    for i in range(0, len(parts), 3):
        if parts[i]:
            yield parts[i], ""
        if i + 1 < len(parts):
            yield parts[i + 1], parts[i + 2]
