"""What the names in a spec refer to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import SpecError, suggestion
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import Factor
from evidencesens.priors.grammar import parse, parse_expression

ANCHORS = 128


@dataclass(frozen=True, eq=False)
class Scope:
    """A chain's columns, which of them were sampled, and named functions of them."""

    columns: Columns
    sampled: tuple[str, ...]
    definitions: Mapping[str, Expr] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *self.definitions]))

    def full_name(self, word: str) -> str:
        """The name itself, or the one `section--word` that ends in it."""
        if word in self.columns or word in self.definitions:
            return word
        endings = {name: name.rpartition("--")[2] for name in self.columns}
        # CosmoSIS writes derived names in upper case.
        found = [name for name, ending in endings.items() if ending == word]
        found = found or [name for name in endings if "--" in name and word.upper() in (name, endings[name])]
        if len(found) > 1:
            raise SpecError(f"{word!r} could be {' or '.join(found)}: write it in full")
        if not found:
            known = [*endings.values(), *self.definitions] if "--" not in word else self.names
            raise SpecError(f"the chain has no parameter {word!r}; {suggestion(word, known)}")
        return found[0]

    def resolve(self, expr: Expr | str) -> Expr:
        """`expr` in terms of columns alone."""
        if isinstance(expr, str):
            expr = parse_expression(expr, self.names)
        meanings = {}
        for word in expr.names:
            if word == "pi" and word not in self.names:
                meanings[word] = number(np.pi)
            else:
                name = self.full_name(word)
                meanings[word] = self.definitions.get(name) or column(name)
        resolved = expr.substituted(meanings)
        # A trial evaluation refuses whatever is not arithmetic.
        resolved({name: self.columns[name][:1] for name in resolved.names})
        return resolved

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
