"""An answer, written out as a result's row. Here a `Value` becomes the plain numbers and text that a user sees."""

from __future__ import annotations

from typing import Any, TypeVar

from evidencesens.answering import Answer
from evidencesens.answering.added_data import lack_a_constant, meaning
from evidencesens.answering.nulls import Null
from evidencesens.results import Alternative
from evidencesens.value import Value

Row = TypeVar("Row", bound=Alternative)


def alternative_row(
    kind: type[Row],
    name: str,
    found: Answer,
    original: Answer,
    null: Null | None = None,
    *,
    with_log_z: bool = True,
    **own_fields: Any,
) -> Row:
    """The row of `found`, as an `Alternative` or a subclass that has `own_fields`.

    Without `with_log_z`, no flow is fitted for the sake of ln Z.
    """
    run, model = found.run, found.model
    log_z = found.log_z if with_log_z and not lack_a_constant(model.data) else Value()
    log_bf = found.over(original)
    if found.log_ratio.known:
        log_bf = log_bf.noting(*meaning(model.data))
    vs_null = null.against(found) if null else Value()
    own_fields.setdefault("make_posterior", found.make_posterior)
    if own_fields.get("quantities"):
        own_fields["quantities"] += model.prior.own_parameters
    return kind(
        name=name,
        verdict=found.verdict,
        prior=model.prior.statements,
        changes=model.changes(run),
        touched=model.touched(run),
        own_parameters=model.prior.own_parameters,
        fixed=frozenset(model.prior.fixed),
        added_data=model.data_texts(run),
        convention=model.convention,
        log_z=log_z.value,
        log_z_err=log_z.error,
        log_bf=log_bf.value,
        log_bf_err=log_bf.error,
        log_bf_lower=log_bf.lower,
        log_bf_upper=log_bf.upper,
        reasons=log_bf.reasons,
        log_bf_vs_null=vs_null.value,
        log_bf_vs_null_err=vs_null.error,
        log_bf_vs_null_lower=vs_null.lower,
        log_bf_vs_null_upper=vs_null.upper,
        null_reasons=vs_null.reasons,
        origin=found,
        null_origin=null.answer(model) if null and vs_null.known else None,
        k_hat=found.diagnostics.k_hat,
        ess_fraction=found.diagnostics.ess_fraction,
        effective_rows=found.diagnostics.effective_rows,
        **own_fields,
    )
