"""Samples from columns of unknown origin, whose names tell the parameters from the weights and ln L."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import ReadError
from evidencesens.io.likelihood_advice import likelihood_advice
from evidencesens.io.read_options import VALUE_FIELDS, ReadOptions, with_column_options
from evidencesens.io.row_order import with_row_order
from evidencesens.io.text import TextHead
from evidencesens.messages import listed, option
from evidencesens.priors.expressions import name_text
from evidencesens.samples import Kind, Samples, Source

# All these patterns are matched against `_simplified` names.
# These names have one meaning wherever they occur. Each is listed under the option that it stands for.
_UNAMBIGUOUS = {
    "weight": r"(sample|posterior)?weights?|multiplicity",
    "log_weight": r"(log|ln)(weights?|wt)",
    "log_likelihood": r"(log|ln)(l|lik|like|likelihood|lkl)",
    "log_prior": r"(log|ln)priors?",
    "log_posterior": r"(log|ln)(post|posterior|prob|probability)",
    "chain": r"(chain|walker)(id|index|number)?",
}
# These names are used with more than one sign, factor or content, so the user must say which is meant.
_AMBIGUOUS_WEIGHT = r"(log|ln)w|wt|wgt|\w+weights?|mult"
_AMBIGUOUS_VALUE = (
    r"(minus|neg|negative|m|n)?2?(log|ln)?(like|likes|likelihoods?|lkl|post|posterior|prior|prob|probability)"
    r"|(minus|neg|m|n)?2?(log|ln)[lp]|nll|lp|(chi2|chisq|minuslog|loglike|logprior)\w*|deviance"
)
_UNNAMED = r"|unnamed\d+"
# These columns are the sampler's bookkeeping, and are dropped.
_BOOKKEEPING = rf"{_UNNAMED}|index|idx|id|row|steps?|iter|iteration|draw|sample|nlive|(log|ln)lbirth"
_SYMBOLS = str.maketrans({"\u03c7": "chi", "\xb2": "2"})


def from_named_columns(
    table: Columns, options: ReadOptions, source: Source, kind: Kind | None = None
) -> Samples:
    """Every column is a parameter unless the options, or a name that leaves no doubt, say otherwise."""
    where = source.path or source.format
    n_rows = len(next(iter(table.values()), ()))
    everything = Samples(table, tuple(table), np.zeros(n_rows), kind or "mcmc", source, roles_known=False)
    declared = {*options.sampled, *options.derived}

    def undeclared(samples: Samples) -> list[str]:
        return [name for name in samples.sampled if name not in declared]

    implied = _implied_options(undeclared(with_column_options(everything, options)), options, where)
    options = replace(options, **implied)
    samples = with_column_options(everything, options)
    candidates = undeclared(samples)
    if not options.gives_weights and (possible_weights := _matching(_AMBIGUOUS_WEIGHT, candidates)):
        weights = option("weight") + " or " + option("log_weight")
        roles = option("sampled") + " or " + option("derived")
        raise ReadError(
            f"{where}: the column {possible_weights[0]!r} may hold weights; "
            + ("name it with " + weights + ", or with " + roles + " if it does not")
        )

    bookkeeping = _matching(_BOOKKEEPING, candidates)
    ambiguous = _matching("|".join([_AMBIGUOUS_VALUE, _AMBIGUOUS_WEIGHT, *_UNAMBIGUOUS.values()]), candidates)
    constant = [name for name in candidates if n_rows > 1 and (table[name] == table[name][0]).all()]
    not_sampled = dict.fromkeys([*bookkeeping, *ambiguous, *constant])

    notes = list(source.notes)
    notes += [f"the column {name} is taken as " + option(field) for field, name in implied.items()]
    if shown := [name for name in not_sampled if not re.fullmatch(_UNNAMED, _simplified(name))]:
        notes.append(f"not taken as parameters: {', '.join(shown)}")
    kept = (set(samples.sampled) - set(bookkeeping)) | declared
    several_chains = samples.chain is not None and samples.chain.any()
    samples = replace(
        samples,
        columns={name: values for name, values in table.items() if name in kept},
        sampled=tuple(name for name in samples.sampled if name not in not_sampled),
        source=replace(source, notes=tuple(notes)),
        chain=samples.chain if several_chains else None,
    )
    samples = samples if kind else with_row_order(samples)
    return replace(samples, no_likelihood_because=_why_no_likelihood(samples, ambiguous))


def names_a_log_density(names: list[str]) -> bool:
    """Whether one of the names plainly stands for ln L, ln prior or ln posterior."""
    return bool(_matching("|".join(_UNAMBIGUOUS[field] for field in VALUE_FIELDS), names))


def _simplified(name: str) -> str:
    """The name in lower case, without spaces or punctuation, and with a leading sign spelled out."""
    if re.fullmatch(r"chi_2[a-z_]*", name):  # This is the spin of a binary's second body, and no chi-squared.
        return name
    spelled_out = re.sub(r"^\s*-", "minus", name.lower()).translate(_SYMBOLS)
    return re.sub(r"[\W_]", "", spelled_out)


def _matching(pattern: str, names: list[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, _simplified(name))]


def _implied_options(names: list[str], options: ReadOptions, where: str) -> dict[str, Any]:
    """The options that the user did not give and that one of these names stands for."""
    implied = {}
    for field, pattern in _UNAMBIGUOUS.items():
        if getattr(options, field) is not None or (
            options.gives_weights and field in ("weight", "log_weight")
        ):
            continue
        found = _matching(pattern, names)
        if len(found) > 1:
            raise ReadError(
                f"{where}: both {found[0]!r} and {found[1]!r} could be meant; choose with " + option(field)
            )
        if found:
            implied[field] = found[0]
    if "weight" in implied and "log_weight" in implied:
        choices = option("weight") + " or " + option("log_weight")
        raise ReadError(f"{where}: has both weights and log weights; choose with " + choices)
    return implied


def _why_no_likelihood(samples: Samples, ambiguous: list[str]) -> str:
    if samples.log_likelihood is not None:
        return ""
    if ambiguous:
        unclear = f"no name says which column is ln L, or with what sign ({listed(ambiguous)}); "
        # A column that is named for the likelihood comes before one that is named for the posterior.
        names = sorted(ambiguous, key=lambda name: bool(_matching(r".*(post|prob).*|.*(l|log|ln)p", [name])))
        names = [name for name in names if not _matching(f".*prior.*|{_AMBIGUOUS_WEIGHT}", [name])]
        return unclear + likelihood_advice(
            samples, {name_text(name): samples.columns[name] for name in names}
        )
    if samples.log_posterior is not None:
        choices = option("log_prior") + " or " + option("log_likelihood")
        return "there is ln posterior but no ln prior to take from it; add " + choices
    return "no column is known to hold ln L; name one with " + option("log_likelihood")


def header_of(head: TextHead, first_column: Floats) -> tuple[list[str] | None, list[list[str]]]:
    """The names of the columns, and any other lines that could as well be the names.

    R and pandas give no name to the rows' labels. A header may lack one name only if the first column can be those,
    since the others would otherwise be put on the wrong columns.
    """
    are_labels = np.isnan(first_column).all() or (
        (first_column == np.round(first_column)).all()
        and len(np.unique(first_column)) == len(first_column) > 1
    )
    lines = head.headers(head.width, head.width - 1) if are_labels else head.headers(head.width)
    if not lines:
        return None, []
    if not head.without_comments.preamble:  # R and pandas never write their header as a comment.
        lines.sort(key=len, reverse=True)
    plain = [names for names in lines if names_a_log_density(names)]
    chosen, *others = plain[:1] or lines
    return [""] * (head.width - len(chosen)) + chosen, others
