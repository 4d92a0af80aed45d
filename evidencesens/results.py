"""Frozen results, and their conversions. A number that cannot be trusted is None, and `reason` says why."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, final

import numpy as np

from evidencesens import inputs
from evidencesens.answering import Answer, Verdict
from evidencesens.argument_types import wrong_argument
from evidencesens.arrays import Floats
from evidencesens.errors import InputError, suggestion
from evidencesens.io.atomic import write_text
from evidencesens.io.export_formats import ExportedRows, as_anesthetic, as_getdist
from evidencesens.messages import Wording, for_python, joined, option
from evidencesens.posterior import Posterior
from evidencesens.priors.scope import Scope
from evidencesens.reasons import Reason, explained
from evidencesens.summaries import Summary
from evidencesens.tables import as_data, as_html
from evidencesens.tables.notation import checked_label
from evidencesens.tables.parts import Table, View

if TYPE_CHECKING:
    from pandas import DataFrame

_LEADING = ("name", "verdict", "log_z", "log_bf", "log_bf_vs_null", "k_hat", "ess_fraction", "sampler_log_z")


def plain(value: Any, wording: Wording = for_python) -> Any:
    """`value` as what strict JSON can hold, with its text in one `wording`.

    Fields that are left out of a dataclass's repr are left out here too.
    """
    if value is None:
        return None
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return wording(value)
    if isinstance(value, Result):
        return value.to_dict(wording=wording)
    if is_dataclass(value):
        value = _shown_fields(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, wording) for key, item in value.items()}
    if isinstance(value, tuple | list | np.ndarray):
        return [plain(item, wording) for item in value]
    return value


def json_text(result: Result, wording: Wording) -> str:
    return json.dumps(result.to_dict(wording=wording), allow_nan=False, indent=2)


def _shown_fields(instance: Any) -> dict[str, Any]:
    return {item.name: getattr(instance, item.name) for item in fields(instance) if item.repr}


class _HasName(Protocol):
    @property
    def name(self) -> str: ...


_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")
_Row = TypeVar("_Row", bound=_HasName)


def by_name(rows: Sequence[_Row], name: str, noun: str) -> _Row:
    if not isinstance(name, str):
        raise InputError(
            f"{name!r:.60} names no {noun}: give a name, such as {rows[0].name if rows else 'log'!r}"
        )
    found = {row.name: row for row in rows}
    if name not in found:
        raise KeyError(f"no {noun} is named {name!r}; {suggestion(str(name), found)}")
    return found[name]


def type_checked(function: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
    """A decorator for the methods of results."""

    @wraps(function)
    def call(*args: _Arguments.args, **keywords: _Arguments.kwargs) -> _Returned:
        with blaming_wrong_types(function, args, keywords):
            return function(*args, **keywords)

    return call


@contextmanager
def blaming_wrong_types(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    takes_options: Callable[..., Any] | None = None,
) -> Iterator[None]:
    """Round a call of `function`, whose `**options` go to the function `takes_options`.

    Types are looked at only after a failure, so whatever works in place of the stated type is let be. If they are all
    right the fault is not the caller's, and it is not hidden.
    """
    try:
        yield
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        if fault := wrong_argument(function, args, keywords, takes_options or function):
            raise InputError(option(fault[0]) + " " + fault[1]) from error
        raise


def labels_for(scope: Scope, given: Mapping[str, str], others: Collection[str] = ()) -> dict[str, str]:
    """The user's labels, checked, under the full names of the chain's quantities or else of the `others`."""
    return {
        name if name in others else scope.full_name(name): checked_label(name, latex)
        for name, latex in given.items()
    }


def _files_being_read() -> set[str]:
    with inputs.recording() as noted:
        return noted


@dataclass(frozen=True, kw_only=True)
class Result:
    """What every analysis returns. It shows as a table in a notebook, converts to other forms, and pickles."""

    # The files that it was made from, which its own output may not replace.
    input_files: set[str] = field(default_factory=_files_being_read, repr=False, compare=False)

    # A subclass says what it holds by overriding the next two methods. They keep both wordings of each message,
    # and `to_dict` and `records` then choose one.

    def _json_fields(self) -> dict[str, Any]:
        return _shown_fields(self)

    def _flat_rows(self) -> list[dict[str, Any]]:
        """By default one row, with the scalar fields and then each tuple of texts joined into one."""
        scalars, texts = {}, {}
        for key, value in _shown_fields(self).items():
            if value is None or np.isscalar(value):
                scalars[key] = value
            elif isinstance(value, tuple) and all(isinstance(item, str) for item in value):
                texts[key] = joined("; ", value)
        return [scalars | texts]

    @final
    def to_dict(self, *, wording: Wording = for_python) -> dict[str, Any]:
        """The whole result in built-in types, laid out as `--json` prints it.

        Parameters
        ----------
        wording
            By default, text names options as Python keywords. `messages.for_command_line` names flags.

        Returns
        -------
        dict
            Only dicts, lists, strings, finite numbers, booleans and None, so any JSON or YAML writer takes it.
        """
        return plain(self._json_fields(), wording)

    @final
    def records(self, *, wording: Wording = for_python) -> list[dict[str, Any]]:
        """Flat rows of numbers and text.

        Parameters
        ----------
        wording
            As for `to_dict`.

        Returns
        -------
        list of dict
            A row for each prior, cell, quantity or model that the result lists, and otherwise one row.
        """
        return plain(self._flat_rows(), wording)

    def to_pandas(self) -> DataFrame:
        """The `records` as a DataFrame.

        Returns
        -------
        pandas.DataFrame
            A withheld number is NaN.
        """
        return as_data.data_frame(Table.of(self.records()))

    @type_checked
    def to_csv(self, path: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> str:
        """The `records` as CSV, with every digit.

        Parameters
        ----------
        path
            A file to write the text to.
        overwrite
            Replace that file if it exists, unless it is one of the inputs.

        Returns
        -------
        str
            A withheld number is an empty cell. Text that a spreadsheet would run gets a leading apostrophe.
        """
        text = as_data.csv_text(Table.of(self.records()))
        return self._written(text, path, overwrite)

    @type_checked
    def to_latex(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        columns: Sequence[str] | None = None,
        caption: str | bool = False,
        overwrite: bool = False,
    ) -> str:
        """The table for a paper: priors in mathematical notation, ln B, and limits as papers quote them.

        Parameters
        ----------
        path
            A file to write the text to.
        columns
            Keys of `records`, such as "log_bf" or "r.upper_95", to give in place of the usual columns.
        caption
            With True, or the plain text of a caption, the table is a whole float, one or two columns wide.
        overwrite
            Replace the file if it exists, unless it is one of the inputs.

        Returns
        -------
        str
            A `tabular` with its notes, or else the float. Neither needs a package.
        """
        from evidencesens.reporting.any_result import latex_of

        return self._written(latex_of(self, columns, caption), path, overwrite)

    def to_text(self, *, verbose: bool = False) -> str:
        """What the command prints. `print(result)` gives the same.

        Parameters
        ----------
        verbose
            Add the whole prior, the diagnostics and the empty columns.

        Returns
        -------
        str
            Plain text, which names options as keywords.
        """
        from evidencesens.tables import as_terminal

        return as_terminal.text(self._view(verbose))

    def __str__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return as_html.notebook_html(self._view())

    def _view(self, verbose: bool = False) -> View:
        from evidencesens.reporting.any_result import view_of

        return [part.with_text(for_python) for part in view_of(self, verbose)]

    def _written(self, text: str, path: str | os.PathLike[str] | None, overwrite: bool) -> str:
        if path is not None:
            with inputs.recording():
                inputs.note(self.input_files)
                write_text(text, path, overwrite)
        return text


@dataclass(frozen=True, kw_only=True)
class UnderPrior(Result):
    """What the chain says under one prior. The posterior is worked out only when it is asked for.

    Attributes
    ----------
    name
        The prior's label, or else its spec.
    prior
        The whole prior, a statement for each factor.
    log_z, log_z_err
        ln Z and its Monte Carlo error, or None if it is withheld.
    convention
        How regions that the sampler excluded count in ln Z: "zero likelihood" or "zero prior".
    reason
        Why a number is withheld and what to do about it, or what a number that is given assumes.
    reasons
        The same as separate items, each with a `code`, a `text` and a `remedy`.
    log_bf_vs_null, log_bf_vs_null_err
        ln Z(this) - ln Z(null) and its error, if a null was given. Above 0 favours this model.
    log_bf_vs_null_lower, log_bf_vs_null_upper
        Bounds on it, where it is withheld but can be bounded.
    null_reason, null_reasons
        As `reason` and `reasons`, for the Bayes factor against the null.
    null_verdict
        How the null was answered under this prior. If it is "extrapolated", so is `log_bf_vs_null`.
    likelihood_calls
        How often the likelihood was called, for all the questions that were asked together.
    """

    name: str
    prior: tuple[str, ...]
    log_z: float | None = None
    log_z_err: float | None = None
    convention: str
    reasons: tuple[Reason, ...] = field(default=(), repr=False)
    reason: str | None = field(init=False)
    log_bf_vs_null: float | None = None
    log_bf_vs_null_err: float | None = None
    log_bf_vs_null_lower: float | None = None
    log_bf_vs_null_upper: float | None = None
    null_reasons: tuple[Reason, ...] = field(default=(), repr=False)
    null_reason: str | None = field(init=False)
    null_verdict: Verdict | None = field(init=False)
    likelihood_calls: int = 0
    make_posterior: Callable[[], Posterior] | None = field(default=None, repr=False, compare=False)
    quantities: tuple[str, ...] = field(default=(), repr=False)
    # The answers that it was written from. The null's is there if `log_bf_vs_null` has a value.
    origin: Answer | None = field(default=None, repr=False, compare=False)
    null_origin: Answer | None = field(default=None, repr=False, compare=False)
    labels: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", explained(self.reasons))
        object.__setattr__(self, "null_reason", explained(self.null_reasons))
        object.__setattr__(self, "null_verdict", self.null_origin.verdict if self.null_origin else None)
        for name in ("origin", "null_origin"):
            # An answer's function holds a ratio for every row, which the cells of a sweep must not keep.
            if (found := getattr(self, name)) and found.make_posterior:
                object.__setattr__(self, name, replace(found, make_posterior=None))
        if self.origin and not self.input_files:  # A sweep makes its cells later, when they are asked for.
            object.__setattr__(self, "input_files", self.origin.run.inputs)
        if self.origin and not self.labels:
            object.__setattr__(self, "labels", self.origin.run.samples.labels)

    @cached_property
    def posterior(self) -> Posterior | None:
        """The posterior as weighted points, or None if it is withheld."""
        return self.make_posterior() if self.make_posterior else None

    @cached_property
    def summaries(self) -> Mapping[str, Summary]:
        """The `summary` of each sampled parameter, defined name and changed column, by its name."""
        posterior = self.posterior
        if posterior is None:
            return {}
        return {name: posterior.summary(name) for name in self.quantities if not posterior.why_withheld(name)}

    @type_checked
    def summary(self, quantity: str) -> Summary:
        """The marginal posterior of one quantity under this prior.

        Parameters
        ----------
        quantity
            A column, or an expression of columns such as "log10(r)".

        Returns
        -------
        Summary
            `mean`, `sd`, `median`, the one-sided `lower_95` and `upper_95`, `interval_68` and `interval_95`, each
            with an error such as `mean_err`. `limit` says whether a paper would quote a one-sided limit.

        Raises
        ------
        InputError
            If the posterior is withheld.
        """
        return self._posterior().summary(quantity)

    @type_checked
    def draws(self, count: int | None = None, seed: int = 0) -> dict[str, Floats]:
        """Equally weighted draws from the posterior under this prior.

        Parameters
        ----------
        count
            How many. By default, as many as there are effective rows.
        seed
            The seed for resampling.

        Returns
        -------
        dict
            An array for each column, by its name. Under the verdict "marginal", a derived column that could not be
            carried over to this prior is left out, and its `summary` says why.

        Raises
        ------
        InputError
            If the posterior is withheld.
        """
        return self._posterior().draws(count, seed)

    def to_getdist(self) -> Any:
        """The posterior under this prior, for GetDist.

        Returns
        -------
        getdist.MCSamples
            The weighted rows, with their labels and this prior's ranges, as `export` gives them.
        """
        return as_getdist(self._exported_rows(), self.name)

    def to_anesthetic(self) -> Any:
        """The posterior under this prior, for anesthetic.

        Returns
        -------
        anesthetic.MCMCSamples
            The weighted rows, with their labels, as `export` gives them.
        """
        return as_anesthetic(self._exported_rows(), self.name)

    @type_checked
    def plot(self, quantities: Sequence[str] | str | None = None) -> Any:
        """Draw this posterior against the original one.

        Parameters
        ----------
        quantities
            As for `plot_posteriors`: a list gives a triangle plot, and one name its curve.

        Returns
        -------
        matplotlib.figure.Figure
            A notebook shows it, and `savefig` writes it.
        """
        from evidencesens.reporting.posterior_plots import plot_row

        return plot_row(self, quantities)

    def statements_on(self, quantities: Sequence[str]) -> list[str]:
        """The statements of `prior` that read a column on which one of `quantities` depends."""
        assert self.origin is not None
        scope = self.origin.run.scope
        own = self.summaries  # Another model's own parameters are not among them.
        columns = {
            name for quantity in quantities if quantity in own for name in scope.quantity(quantity).names
        }
        return [
            factor.text for factor in self.origin.model.prior.factors if columns.intersection(factor.names)
        ]

    def _exported_rows(self) -> ExportedRows:
        from evidencesens.reporting.any_result import rows_of

        return rows_of(self, self._posterior())

    def _posterior(self) -> Posterior:
        if self.posterior is None:
            raise InputError(
                f"there is no posterior for {self.name!r}: " + (self.reason or "it was withheld")
            )
        return self.posterior

    def _json_fields(self) -> dict[str, Any]:
        own = super()._json_fields()
        return own | {"summaries": self.summaries} if self.quantities else own

    def _flat_rows(self) -> list[dict[str, Any]]:
        """One row, which ends with each quantity's statistics under keys such as "r.upper_95"."""
        (own,) = super()._flat_rows()
        first = {key + end: own[key + end] for key in _LEADING for end in ("", "_err") if key + end in own}
        statistics = {
            f"{name}.{key}": value
            for name, summary in self.summaries.items()
            for key, value in vars(summary).items()
            if isinstance(value, float)
        }
        return [first | own | statistics]


@dataclass(frozen=True, kw_only=True)
class Evidence(UnderPrior):
    """ln Z under the original prior, with all that `UnderPrior` has.

    Attributes
    ----------
    sampler_log_z, sampler_log_z_err
        The sampler's own ln Z, if its files hold one. It is put on our `convention`, as far as they allow.
    log_bf_vs_noise
        ln Z less the noise evidence, where the files hold one, as bilby's do.
    harmonic_log_z, harmonic_log_z_err
        harmonic's estimate from the same rows, if that cross-check was asked for.
    warnings
        What to know before quoting a number from this chain.
    notes
        What was removed, repaired or assumed in reading and fitting it.
    """

    sampler_log_z: float | None = None
    sampler_log_z_err: float | None = None
    log_bf_vs_noise: float | None = None
    harmonic_log_z: float | None = None
    harmonic_log_z_err: float | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    __repr__ = Result.__str__

    @property
    def withheld(self) -> bool:
        """Whether there is no ln Z."""
        return self.log_z is None


@dataclass(frozen=True, kw_only=True)
class Alternative(UnderPrior):
    """The answer for another prior, with all that `UnderPrior` has.

    Attributes
    ----------
    verdict
        How it was answered: "reuse", "retrain", "reweight" or "marginal" from the rows, "extrapolated" from a fit to
        their ln L, or "top_up" from likelihood calls. "refit" means that it could not be answered.
    changes
        The statements in which this prior differs from the original.
    touched
        The quantities whose prior those change.
    own_parameters
        The parameters of a theorist's model, which the chain lacks.
    fixed
        The parameters that it holds at one value.
    added_data
        The further data that were joined with the chain's.
    log_bf, log_bf_err
        ln Z(this) - ln Z(original) and its error, or None if it is withheld. Above 0 favours this prior.
    log_bf_lower, log_bf_upper
        Bounds on it, where it is withheld but can be bounded.
    k_hat
        The Pareto tail index of the importance weights.
    ess_fraction
        The effective sample size under the new weights, as a fraction of the chain's own.
    effective_rows
        The number of independent draws that the reweighted rows are worth.
    nearest_prior
        For a refused prior, the nearest one that this chain can answer.
    rerun_files
        The sampler's input files for a refused prior, if they were asked for.
    """

    verdict: Verdict
    changes: tuple[str, ...] = ()
    touched: tuple[str, ...] = ()
    own_parameters: tuple[str, ...] = ()
    fixed: frozenset[str] = field(default=frozenset(), repr=False)
    added_data: tuple[str, ...] = ()
    log_bf: float | None = None
    log_bf_err: float | None = None
    log_bf_lower: float | None = None
    log_bf_upper: float | None = None
    k_hat: float | None = None
    ess_fraction: float | None = None
    effective_rows: float | None = None
    nearest_prior: str | None = None
    rerun_files: tuple[str, ...] = ()

    __repr__ = Result.__str__

    @property
    def withheld(self) -> bool:
        """Whether ln B, ln Z or a summary is missing."""
        if self.log_bf is None or self.log_z is None:
            return True
        # Weights never give ln B without the summaries, so theirs need not be worked out.
        by_weights = self.verdict in ("reuse", "retrain", "reweight")
        return not by_weights and any(name not in self.summaries for name in self.quantities)


@dataclass(frozen=True, kw_only=True)
class Comparison(Result):
    """What `compare` returns. `comparison["log"]` is the alternative of that name, and a loop gives each in turn.

    Attributes
    ----------
    original
        The evidence under the prior that the chain was sampled with.
    alternatives
        The answer for each other prior, in the order given.
    null
        The simpler model, if one was named: an `Alternative` for a spec, and an `Evidence` for a chain.
    likelihood_calls
        How often the likelihood was called.
    """

    original: Evidence
    alternatives: tuple[Alternative, ...]
    null: Alternative | Evidence | None = None
    likelihood_calls: int = 0
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)

    __repr__ = Result.__str__

    @type_checked
    def with_labels(self, labels: Mapping[str, str]) -> Comparison:
        r"""The same result, with other labels for its tables and figures.

        Parameters
        ----------
        labels
            LaTeX for each name, such as {"mnu": r"\sum m_\nu"}.

        Returns
        -------
        Comparison
            The chain's own labels stay for the other names.
        """
        assert self.original.origin is not None
        merged = {**self.labels, **labels_for(self.original.origin.run.scope, labels)}
        alternatives = tuple(replace(row, labels=merged) for row in self.alternatives)
        return replace(
            self, original=replace(self.original, labels=merged), alternatives=alternatives, labels=merged
        )

    def __getitem__(self, key: str | int) -> Alternative:
        if isinstance(key, int | np.integer):
            return self.alternatives[key]
        return by_name(self.alternatives, key, "alternative")

    def __iter__(self) -> Iterator[Alternative]:
        return iter(self.alternatives)

    @property
    def withheld(self) -> bool:
        """Whether any number that was asked for is missing."""
        rows: tuple[Evidence | Alternative, ...] = (self.original, *self.alternatives)
        return any(row.withheld or (self.null is not None and row.log_bf_vs_null is None) for row in rows)

    def _flat_rows(self) -> list[dict[str, Any]]:
        """A row for the original prior, and then one for each alternative. All have the same keys."""
        original, *others = (record for row in (self.original, *self) for record in row._flat_rows())
        keys = dict.fromkeys(key for record in (*others, original) for key in record)
        return [keys | record for record in (original, *others)]
