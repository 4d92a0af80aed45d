"""A spec in any of its forms as one flat list, and the names in it that are a model's own parameters."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from evidencesens.errors import SpecError
from evidencesens.priors import catalogue
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Factor
from evidencesens.priors.grammar import Statement, parse, parse_expression
from evidencesens.priors.inverse import inverse
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope

# Text; a parsed statement; a Prior or a Factor; {name: text, number, function, draws or scipy distribution}; a function
# that returns a log factor; or a list of any of these.
Spec: TypeAlias = str | Statement | Prior | Factor | Mapping[Any, Any] | Callable[..., Any] | Sequence["Spec"]


class Entry(NamedTuple):
    """A Python object that is given for the `targets`. A function that stands alone has none."""

    targets: tuple[Expr, ...]
    value: Any

    @property
    def is_function(self) -> bool:
        return callable(self.value) and not hasattr(self.value, "logpdf")

    @property
    def arguments(self) -> list[str]:
        """The names that a function must be given."""
        try:
            parameters = inspect.signature(self.value).parameters.values() if self.is_function else ()
        except ValueError:  # Some built-in functions do not say.
            return []
        return [p.name for p in parameters if p.default is p.empty]


Item: TypeAlias = Statement | Entry | Factor


def items_of(spec: Spec, names: Sequence[str]) -> Iterator[Item]:
    if isinstance(spec, str):
        yield from parse(spec, names)
    elif isinstance(spec, Statement | Entry | Factor):
        yield spec
    elif isinstance(spec, Prior):
        yield from spec.factors
    elif isinstance(spec, Mapping):
        for key, value in spec.items():
            targets = targets_of(key, names)
            yield statement_of(targets, value, names) if isinstance(value, str) else Entry(targets, value)
    elif isinstance(spec, Sequence):
        for part in spec:
            yield from items_of(part, names)
    elif callable(spec):
        yield Entry((), spec)
    else:
        raise SpecError(
            f"a {type(spec).__name__} is not a prior: give text, or a mapping from names to priors"
        )


def targets_of(key: str | tuple[str, ...], names: Sequence[str]) -> tuple[Expr, ...]:
    words = key if isinstance(key, tuple) else (key,)
    return tuple(parse(f"{word} ~ _", names)[0].targets[0] for word in words)


def statement_of(targets: tuple[Expr, ...], text: str, names: Sequence[str]) -> Statement:
    """The entry {targets: text} of a mapping. A formula gives their value, and anything else their prior."""
    right = parse_expression(text, names)
    is_formula = catalogue.is_arithmetic(right) and (bool(right.args) or right.leaf in names)
    return Statement("=" if is_formula else "~", targets, right)


def given_names(item: Item) -> list[str]:
    """The words that it gives a prior or a value to."""
    if isinstance(item, Factor) or (isinstance(item, Statement) and item.relation not in ("~", "=")):
        return []
    return [name for target in item.targets for name in target.names]


def used_names(item: Item) -> Sequence[str]:
    """The words on its right-hand side."""
    if isinstance(item, Entry):
        return item.arguments if item.targets else ()
    return item.right.names if isinstance(item, Statement) and item.relation in ("~", "=") else ()


def own_parameters(items: Sequence[Item], scope: Scope) -> list[str]:
    """The names that the chain lacks, that are given a prior, and that something else depends on."""
    used = {name for item in items for name in used_names(item) if name not in given_names(item)}
    own = [name for item in items for name in given_names(item) if name in used and not scope.knows(name)]
    plain = {_plain(name): name for name in scope.names}
    for name in own:
        # A slip such as `ns` for `n_s` would leave that column under its old prior. One letter may well differ in case.
        if len(name) > 1 and (meant := plain.get(_plain(name))):
            raise SpecError(
                f"the chain has no parameter {name!r}; did you mean {meant!r}? If it is the model's own, rename it"
            )
    return list(dict.fromkeys(own))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.rpartition("--")[2].lower())


def with_plain_targets(items: Sequence[Item], own: list[str]) -> tuple[list[Item], list[str]]:
    """`log10(alpha) ~ ...`, for a model's own alpha, as a further own parameter from which alpha follows."""
    rewritten, own = list[Item](), list(own)
    for item in items:
        target = item.targets[0] if given_names(item) and not isinstance(item, Factor) else None
        if target is None or target.op == "name" or len(target.names) != 1 or target.names[0] not in own:
            rewritten.append(item)
            continue
        stated = column(target.text)
        if (formula := inverse(target, stated)) is None or isinstance(item, Factor):
            raise SpecError(
                f"{target.text} cannot be undone: give it a name, and {target.names[0]} = a formula in it"
            )
        own.append(stated.leaf)
        retargeted = (
            replace(item, targets=(stated,)) if isinstance(item, Statement) else Entry((stated,), item.value)
        )
        rewritten += [retargeted, Statement("=", (column(target.names[0]),), formula)]
    return rewritten, own
