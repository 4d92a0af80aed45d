"""How far past its rows a run may go for an answer. By default it keeps among them, and calls nothing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from evidencesens.calls.pool import CallPool
from evidencesens.errors import InputError
from evidencesens.messages import option
from evidencesens.progress import Progress

# The keywords of `read` that describe the calls. The first two each bring a pool of calls into being.
CALL_KEYWORDS = ("likelihood", "save_calls", "max_calls", "target_error", "workers", "executor")
# About the calls that an easy question takes, with the check of the likelihood.
FIRST_ROUND = 50


@dataclass(frozen=True)
class Reach:
    """With `verify`, calls are spent on the original ln Z even where the flow's seems good."""

    extrapolate: bool = False
    calls: CallPool | None = None
    verify: bool = False

    def changed(self, extrapolate: bool, given: dict[str, Any], progress: Progress) -> Reach:
        """With what the user has now given. A pool that was made for several runs is taken as it is."""
        calls = self.calls
        if isinstance(given.get("likelihood"), CallPool):
            calls = given["likelihood"]
        elif "likelihood" in given or "save_calls" in given:
            calls = CallPool(**given, progress=progress)
        elif given:
            raise InputError(option(next(iter(given))) + " applies only with " + option("likelihood"))
        return Reach(self.extrapolate or bool(extrapolate), calls, self.verify)

    def expect(self, questions: int) -> None:
        """Keep a first round of calls for each of so many later questions, so that a hard one cannot take them all."""
        if self.calls:
            unspent = self.calls.max_calls - self.calls.made
            self.calls.kept_back = min(
                questions * FIRST_ROUND, unspent * questions // (questions + 1), max(unspent - FIRST_ROUND, 0)
            )


def with_one_pool(options: dict[str, Any], progress: Progress = iter) -> dict[str, Any]:
    """The keywords of `read` for several runs, which then share one budget."""
    given = {key: options[key] for key in CALL_KEYWORDS if options.get(key) is not None}
    others = {key: value for key, value in options.items() if key not in CALL_KEYWORDS}
    return others | {"likelihood": Reach().changed(False, given, progress).calls}
