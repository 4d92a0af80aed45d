"""What the names in a spec refer to."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import SpecError, suggestion
from evidencesens.priors import binaries
from evidencesens.priors.circles import Circle
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import Factor
from evidencesens.priors.families import Family
from evidencesens.priors.grammar import parse, parse_expression
from evidencesens.priors.integers import is_for_integers
from evidencesens.priors.prior import Prior

ANCHORS = 128


@dataclass(frozen=True, eq=False)
class Scope:
    """A chain's columns, which of them were sampled, and named functions of them.

    A new prior must suit the `circles` of its angles, and the prior that whole numbers were `sampled_under`.
    """

    columns: Columns
    sampled: tuple[str, ...]
    definitions: Mapping[str, Expr] = field(default_factory=dict)
    circles: Mapping[str, Circle] = field(default_factory=dict)
    sampled_under: Prior = field(default_factory=Prior)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *self.definitions]))

    def full_name(self, word: str) -> str:
        """The name itself, or the one `section--word` that ends in it."""
        if word in self.columns or word in self.definitions:
            return word
        found = self._in_sections(word)
        if len(found) > 1:
            raise SpecError(f"{word!r} could be {' or '.join(found)}: write it in full")
        if not found:
            endings = [name.rpartition("--")[2] for name in self.columns]
            known = [*endings, *self.definitions] if "--" not in word else self.names
            raise SpecError(f"the chain has no parameter {word!r}; {suggestion(word, known)}")
        return found[0]

    def knows(self, word: str) -> bool:
        """Whether `word` stands for a column or a definition, or could stand for several."""
        return word in self.columns or word in self.definitions or bool(self._in_sections(word))

    def _in_sections(self, word: str) -> list[str]:
        endings = {name: name.rpartition("--")[2] for name in self.columns if "--" in name}
        # CosmoSIS writes derived names in upper case.
        found = [name for name, ending in endings.items() if ending == word]
        return found or [name for name in endings if word.upper() in (name, endings[name])]

    def with_parameters(self, names: Sequence[str]) -> Scope:
        """With a model's own parameters as further sampled columns, which hold only placeholders."""
        if not names:
            return self
        placeholder = np.broadcast_to(0.5, self.columns[self.sampled[0]].shape)
        columns = ChainMap(dict.fromkeys(names, placeholder), cast(dict[str, Floats], self.columns))
        return replace(self, columns=columns, sampled=(*self.sampled, *names))

    def matching(self, pattern: str) -> list[str]:
        """The sampled parameters that "theta_*" or "theta[*]" stands for, in the chain's order."""
        start, _, end = pattern.partition("*")
        form = re.compile(f"(.*--)?{re.escape(start)}.+{re.escape(end)}")
        if not (found := [name for name in self.sampled if form.fullmatch(name)]):
            raise SpecError(f"no sampled parameter fits {pattern}; {suggestion(start, self.sampled)}")
        return found

    def is_whole(self, name: str) -> bool:
        values = self.columns[name]
        return all((part == np.floor(part)).all() for part in (values[:8], values))

    def whole_number_prior(self, name: str) -> Family | None:
        """The prior that a sampled column of whole numbers was drawn under. None for any other column."""
        owner = self.sampled_under.owner(name)
        return owner.column_family if owner and self.is_whole(name) else None

    def is_integer(self, name: str) -> bool:
        """Whether its values and its prior show it to be an integer, and no rounded measurement."""
        family = self.whole_number_prior(name)
        return family is not None and is_for_integers(family)

    def formula(self, name: str) -> Expr | None:
        """A quantity of a compact binary, such as chi_eff, in the sampled parameters. A column must bear it out."""
        if name not in binaries.CONVERSIONS or name in self.sampled:
            return None
        expr = binaries.converted(self.sampled, {}).get(name)
        return expr if expr and (name not in self.columns or self.matches(name, expr)) else None

    def resolve(self, expr: Expr | str) -> Expr:
        """`expr` in terms of columns alone."""
        if isinstance(expr, str):
            expr = parse_expression(expr, self.names)
        resolved = self.substituted(expr)
        # A trial evaluation refuses whatever is not arithmetic.
        resolved({name: self.columns[name][:1] for name in resolved.names})
        return resolved

    def substituted(self, expr: Expr) -> Expr:
        """`expr` with what each name in it stands for. It need not be arithmetic."""
        meanings = {}
        for word in expr.names:
            if word == "pi" and word not in self.names:
                meanings[word] = number(np.pi)
            else:
                name = self.full_name(word)
                meanings[word] = self.definitions.get(name) or column(name)
        return expr.substituted(meanings)

    def quantity(self, text: str) -> Expr:
        """A column or a defined name, however odd its characters, or else an expression of them."""
        return self.resolve(column(text) if text in self.columns or text in self.definitions else text)

    def defining(self, spec: str) -> Scope:
        """With the names that "mnu = 3*m_ncdm; ..." defines."""
        scope = self
        for statement in parse(spec, self.names):
            if statement.relation != "=" or [target.op for target in statement.targets] != ["name"]:
                raise SpecError(f"cannot define {spec!r}: write 'name = expression'")
            name, expr = statement.targets[0].leaf, scope.resolve(statement.right)
            if not expr.names:
                raise SpecError(f"cannot define {spec!r}: it uses none of the chain's parameters")
            if name in self.sampled or (name in self.columns and not self.matches(name, expr)):
                raise SpecError(
                    f"cannot define {name!r}: the chain has such a column, so choose another name"
                )
            scope = replace(scope, definitions={**scope.definitions, name: expr})
        return scope

    @property
    def defined_names(self) -> dict[Expr, str]:
        """The name of each defined function. Of two names for one function, the first is used."""
        return {expr: name for name, expr in reversed(list(self.definitions.items()))}

    def shown(self, factor: Factor, *, as_data: bool = False) -> str:
        """A factor's statement, with each defined function under its name again."""
        return factor.shown(self.defined_names, as_data=as_data)

    def matches(self, name: str, expr: Expr) -> bool:
        """Whether a column holds the values of `expr`, to the digits that text files keep."""
        values = self.columns[name]
        return bool(np.allclose(expr(self.columns), values, rtol=1e-4, atol=1e-6 * values.std()))

    def anchors(self, names: tuple[str, ...]) -> Floats:
        """A few rows of these columns that reach their extremes and span the rest."""
        x = np.column_stack([self.columns[name] for name in names])
        rows = np.linspace(0, len(x) - 1, ANCHORS).astype(int)
        return x[np.concatenate([rows, x.argmin(axis=0), x.argmax(axis=0)])]
