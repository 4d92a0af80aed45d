"""Text for people, which names an option as its reader would type it.

A Python caller types `burn_in=0.3` where a user of the command line types `--burn-in 0.3`. Code that explains a
problem does not know who is asking, so it builds a `Message` that holds both wordings:

    "the chains disagree: try " + option("burn_in", 0.5)

A message is a `str` in the Python wording, and the command line picks the other with `for_command_line`. Join
messages with `+` or `joined`, because an f-string or `str.join` keeps only the Python wording.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Sequence

MAX_LISTED_NAMES = 6


class Message(str):
    """A string that names Python keywords, together with the same text naming command-line flags."""

    with_flags: str

    def __new__(cls, with_keywords: str, with_flags: str) -> Message:
        message = super().__new__(cls, with_keywords)
        message.with_flags = with_flags
        return message

    def __reduce__(self) -> tuple[type[Message], tuple[str, str]]:
        return Message, (for_python(self), self.with_flags)

    def __add__(self, other: str) -> str:
        return joined("", [self, other])

    def __radd__(self, other: str) -> str:
        return joined("", [other, self])


def option(keyword: str, value: str | float | bool | None = None, *, flag: str | None = None) -> Message:
    """An option, with `value` quoted so that it can be pasted. Give `flag` if it is not the keyword with dashes."""
    flag = flag or "--" + keyword.replace("_", "-")
    if value is None:
        return Message(f"{keyword}=", flag)
    if value is True:
        return Message(f"{keyword}=True", flag)
    if not isinstance(value, str):
        return Message(f"{keyword}={value}", f"{flag} {value}")
    separator = "=" if value.startswith("-") else " "
    return Message(f"{keyword}={_python_quoted(value)}", f"{flag}{separator}{_shell_quoted(value)}")


def quoted(text: str, *, bare: bool = False) -> Message:
    """An argument, such as a path, as it can be pasted. With `bare`, one plain word has no quotes in Python either."""
    for_shell = _shell_quoted(text)
    return Message(text if bare and for_shell == text else repr(text), for_shell)


def _python_quoted(text: str) -> str:
    return repr(text) if set(text) & set('"\\') or not text.isprintable() else f'"{text}"'


def _shell_quoted(text: str) -> str:
    if re.fullmatch(r"(?!=)[\w.,/=+-]+", text):
        return text
    # A shell still acts on these characters between double quotes.
    return shlex.quote(text) if set(text) & set('`$\\!"') else f'"{text}"'


def for_python(text: str) -> str:
    """`text` as a plain string that names keywords."""
    return str.__str__(text)


def for_command_line(text: str) -> str:
    """`text` as a plain string that names flags."""
    return text.with_flags if isinstance(text, Message) else text


# `for_python` or `for_command_line`. Each output chooses one, at the place where it is written.
Wording = Callable[[str], str]


def edited(text: str, edit: Callable[[str], str]) -> str:
    """`edit(text)`, applied to both wordings."""
    if isinstance(text, Message):
        return Message(edit(for_python(text)), edit(text.with_flags))
    return edit(text)


def joined(separator: str, parts: Iterable[str | None]) -> str:
    """As `separator.join(parts)`, but it keeps both wordings and leaves out the parts that are empty or None."""
    texts = [part for part in parts if part]
    with_keywords = separator.join(texts)
    if not any(isinstance(text, Message) for text in texts):
        return with_keywords
    return Message(with_keywords, separator.join(map(for_command_line, texts)))


def listed(names: Sequence[str], most: int = MAX_LISTED_NAMES) -> str:
    """Such as "a, b and c", or "a, b and 7 more"."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%" if fraction < 0.1 else f"{100 * fraction:.0f}%"
