"""Adding to the notes and warnings that a reader leaves for the user."""

from dataclasses import replace
from typing import Any

from evidencesens.samples import Samples, Source


def noted(source: Source, *notes: str, warning: str = "") -> Source:
    """`source` with these notes and this warning added, unless they are empty or are there already."""
    return replace(
        source, notes=_distinct(*source.notes, *notes), warnings=_distinct(*source.warnings, warning)
    )


def with_notes(samples: Samples, *notes: str, warning: str = "", **changes: Any) -> Samples:
    """`samples` with `changes` to its fields, and with the notes and the warning that explain them."""
    return replace(samples, source=noted(samples.source, *notes, warning=warning), **changes)


def without_blanks(details: dict[str, str]) -> dict[str, str]:
    """The entries for `Source.details` that have a value."""
    return {key: text for key, text in details.items() if text}


def _distinct(*texts: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for text in texts if text))
