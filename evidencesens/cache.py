"""Work that is done once, and kept by the object that it was done for. Nothing is kept for the process."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar


class Cache:
    """The results of the `cached` functions for one owner. It is pickled empty, since all of it can be redone."""

    def __init__(self) -> None:
        self._results: dict[Callable[..., Any], dict[Hashable, Any]] = {}

    def results_of(self, function: Callable[..., Any]) -> dict[Hashable, Any]:
        return self._results.setdefault(function, {})

    def __reduce__(self) -> tuple[type[Cache], tuple[()]]:
        return Cache, ()


class HasCache(Protocol):
    @property
    def cache(self) -> Cache: ...


Owner = TypeVar("Owner", bound=HasCache)
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def cached(
    latest: int | None = None,
) -> Callable[
    [Callable[Concatenate[Owner, Arguments], Returned]], Callable[Concatenate[Owner, Arguments], Returned]
]:
    """Keep a function's results in the cache of its first argument, under its other arguments.

    The result must depend on nothing else. Give `latest` to keep only that many, where results are large and
    every new prior can bring another.
    """

    def decorate(
        function: Callable[Concatenate[Owner, Arguments], Returned],
    ) -> Callable[Concatenate[Owner, Arguments], Returned]:
        @wraps(function)
        def from_cache(owner: Owner, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
            results, key = owner.cache.results_of(function), (*arguments, *keywords.items())
            try:
                return results[key]
            except KeyError:
                pass
            result = results[key] = function(owner, *arguments, **keywords)
            if latest is not None and len(results) > latest:
                del results[next(iter(results))]
            return result

        return from_cache

    return decorate
