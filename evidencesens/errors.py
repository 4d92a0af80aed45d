"""Errors that name their cause and the remedy. The command line prints them as one line and exits with 2."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be used."""

    @property
    def message(self) -> str:
        """The text in both its wordings, which `str(error)` may not keep."""
        return self.args[0] if self.args else ""


class ReadError(InputError):
    """A chain, store or side file that cannot be read."""


class SpecError(InputError):
    """A prior or expression that cannot be understood or applied."""


def closest(word: str, known: Iterable[str]) -> str | None:
    """The name that `word` is probably a misspelling of, whatever its case."""
    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.55)
    return by_lower[close[0]] if close else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: the nearest known one, or else the choices."""
    names = list(dict.fromkeys(known))
    if nearest := closest(word, names):
        return f"did you mean {nearest!r}?"
    return "choose from " + ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
