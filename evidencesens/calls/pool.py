"""The budget of likelihood calls, and the calls themselves."""

from __future__ import annotations

import math
import os
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from contextlib import closing, nullcontext
from numbers import Integral, Real
from typing import Any, NamedTuple

from evidencesens.arrays import Floats
from evidencesens.cache import Cache
from evidencesens.calls.journal import Journal
from evidencesens.calls.likelihoods import OfRow, printing_aside, require_a_likelihood
from evidencesens.errors import InputError
from evidencesens.messages import option
from evidencesens.progress import Progress
from evidencesens.workers import check_choice, chosen

DEFAULT_MAX_CALLS, DEFAULT_TARGET_ERROR = 300, 0.05
# A call whose worker is lost is tried this many times in all.
MAX_TRIES = 3


class Outcome(NamedTuple):
    """ln L, which is -inf if the likelihood failed. `fault` says how, unless it simply returned -inf."""

    value: float
    fault: str = ""


class CallPool:
    """One budget for all the questions that are asked together. `made` counts the calls, failed ones included.

    With no `likelihood`, only saved calls are used, unless it is `planning` a table for the user to fill in.
    """

    def __init__(
        self,
        likelihood: Any = None,
        max_calls: int | None = None,
        target_error: float | None = None,
        save_calls: str | os.PathLike[str] | None = None,
        workers: int | None = None,
        executor: Any = None,
        progress: Progress = iter,
        planning: bool = False,
    ) -> None:
        if likelihood is not None:
            require_a_likelihood(likelihood)
        check_choice(executor, workers)
        if not (max_calls is None or (isinstance(max_calls, Integral) and max_calls >= 0)):
            raise InputError(option("max_calls") + f" takes a whole number, not {max_calls!r}")
        if not (target_error is None or (isinstance(target_error, Real) and 0 < target_error < math.inf)):
            raise InputError(option("target_error") + f" takes a positive number, not {target_error!r}")
        self.likelihood, self.planning, self.progress = likelihood, planning, progress
        self.max_calls = DEFAULT_MAX_CALLS if max_calls is None else int(max_calls)
        self.target_error = float(target_error or DEFAULT_TARGET_ERROR)
        self.journal, self.cache = Journal(save_calls), Cache()
        self.made = self.planned = self.rounds = 0
        self.kept_back = 0  # The calls that the present question must leave for later ones.
        self._workers, self._executor = workers, executor
        if likelihood is None and not planning and not self.journal.records:
            raise InputError(
                f"{save_calls} holds no saved calls, so give the likelihood with " + option("likelihood")
            )

    @property
    def left(self) -> int:
        if self.likelihood is None and not self.planning:
            return 0
        return max(self.max_calls - self.made - self.planned - self.kept_back, 0)

    def call(self, function: OfRow, x: Floats) -> Iterator[tuple[int, Outcome]]:
        """One round: the place and the outcome of each row of `x`, as it ends."""
        assert self.made + len(x) <= self.max_calls
        self.rounds += 1
        in_parallel = self._executor is not None or (self._workers or 0) > 1
        with chosen(self._executor, self._workers) if in_parallel else nullcontext() as executor:
            outcomes = self._in_parallel(executor, function, x) if executor else self._in_turn(function, x)
            with closing(outcomes), printing_aside(self.likelihood):
                for _ in self.progress(range(len(x))):
                    yield next(outcomes)

    def _in_turn(self, function: OfRow, x: Floats) -> Generator[tuple[int, Outcome]]:
        for i, row in enumerate(x):
            self.made += 1
            yield i, _outcome(function, row)

    def _in_parallel(self, executor: Executor, function: OfRow, x: Floats) -> Generator[tuple[int, Outcome]]:
        running = {executor.submit(_outcome, function, row): (i, 1) for i, row in enumerate(x)}
        self.made += len(x)
        try:
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    i, tries = running.pop(future)
                    if (error := future.exception()) is None:
                        yield i, future.result()
                    elif tries < MAX_TRIES and self.made < self.max_calls:
                        running[executor.submit(_outcome, function, x[i])] = i, tries + 1
                        self.made += 1
                    else:
                        # A lost worker says nothing about the likelihood, so it must not count as a zero.
                        raise InputError(f"a worker could not make its likelihood call: {error!r}") from error
        finally:
            for future in running:
                future.cancel()

    def __getstate__(self) -> dict[str, Any]:
        """A result can be pickled whatever its likelihood is. It keeps the values, and can make no more calls."""
        dropped = {"likelihood": None, "_executor": None, "progress": iter}
        return vars(self) | dropped


def _outcome(function: OfRow, row: Floats) -> Outcome:
    """A sampler takes an exception or a NaN for zero likelihood, and so does this."""
    try:
        value = function(row)
    except InputError:
        raise
    except Exception as error:
        return Outcome(-math.inf, f"{type(error).__name__}: {error}"[:200])
    return Outcome(value) if value < math.inf else Outcome(-math.inf, f"it returned {value}")
