"""Shorter names and lists of numbers, for text that people read. JSON and CSV keep the whole of each."""

from __future__ import annotations

import re
from collections.abc import Iterable

from evidencesens.messages import edited
from evidencesens.tables.parts import TextEdit


def shortener(texts: Iterable[str]) -> TextEdit:
    """A function that drops the "section--" of the CosmoSIS names in `texts`, unless two would then be alike."""
    names = set(re.findall(r"\w+--\w+", " ".join(texts)))
    if not names or len({name.partition("--")[2] for name in names}) < len(names):
        return lambda text: text
    section = re.compile(rf"\b(?=(?:{'|'.join(names)})\b)\w+--")
    return lambda text: edited(text, lambda words: section.sub("", words))


def abridged(text: str) -> str:
    """`text` without the middle of any list of seven or more numbers, and with long decimals cut to seven digits."""
    text = re.sub(r"\[([^][,]+), (?:[^][,]+, ){5,}([^][,]+)\]", r"[\1, ..., \2]", text)
    return re.sub(r"(?<![\w.])\d+\.\d{10,}(?:e[-+]?\d+)?", lambda found: f"{float(found[0]):.7g}", text)
