"""A suggested option stays on one line, since it could not be pasted with a line break and an indent inside it."""

from __future__ import annotations

import re

# A flag with the word after it, quoted or not, or a keyword with a quoted value.
_HINT = re.compile(r"""(?:--[a-z][a-z-]*[ =]|\b[a-z_]+=(?=['"]))(?:(?:'[^']*'|"[^"]*")+|[\w.,/=+-]+)""")
# Stand-ins are taken from a plane of Unicode that is left for private use.
_FIRST_STAND_IN = 0xF0000
_STAND_INS = re.compile("([\U000f0000-\U000ffffd])\\1*")
# This much of a line may be taken by the labels on its left.
_MARGIN = 40


class UnbrokenHints:
    """While text is wrapped, each hint is held by one word. A hint that no line can hold runs past the margin."""

    def __init__(self, width: int) -> None:
        self._longest = max(width - _MARGIN, 1)
        self._hints: dict[str, str] = {}

    def held(self, text: str) -> str:
        def stand_in(hint: re.Match[str]) -> str:
            letter = chr(_FIRST_STAND_IN + len(self._hints))
            self._hints[letter] = hint[0]
            return letter * min(len(hint[0]), self._longest)

        # A hint that holds control characters is left to the renderer, which removes them.
        return _HINT.sub(lambda hint: stand_in(hint) if hint[0].isprintable() else hint[0], text)

    def restored(self, text: str) -> str:
        """Where a narrow cell has folded a stand-in, its first piece takes the whole hint."""
        waiting = dict(self._hints)
        return _STAND_INS.sub(
            lambda word: waiting.pop(word[1], "" if word[1] in self._hints else word[0]), text
        )
