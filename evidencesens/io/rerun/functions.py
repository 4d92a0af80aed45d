"""The whole prior as Python functions: a prior transform for nested samplers, and a log density for the rest."""

from __future__ import annotations

from collections.abc import Iterable

from evidencesens.io.rerun import code
from evidencesens.io.rerun.job import Job, centre_and_width, comments
from evidencesens.priors.factors import Density, Factor, Univariate
from evidencesens.priors.transformed import Transformed

_NESTED = ("polychord", "multinest", "dynesty", "ultranest", "nautilus")


def files(job: Job) -> dict[str, str]:
    samples = job.samples
    nested = samples.kind == "nested" or {samples.source.format, samples.source.details.get("sampler")} & {
        *_NESTED
    }
    fixed: dict[str, float] = {}
    missing = [
        f"the prior of {name}"
        for name in (*samples.sampled, *samples.missing)
        if name not in job.prior.parameters
    ]
    for density in job.prior.densities:
        try:
            fixed |= code.fixed_values(density) or {}
        except code.UnstatableError:
            missing.append(job.shown(density))
    free = [name for name in samples.sampled if name not in fixed]

    def names(name: str) -> str:
        if name not in samples.sampled:
            raise code.UnstatableError
        return code.literal(fixed[name]) if name in fixed else f"x[{free.index(name)}]"

    def terms(factors: Iterable[Factor], *, boxed: bool = False) -> list[str]:
        lines = []
        for factor in factors:
            try:
                text = (
                    code.over_box(factor, names)
                    if boxed and isinstance(factor, Density)
                    else code.log_density(factor, names)
                )
                lines.append(f"total += {text}")
            except code.UnstatableError:
                missing.append(job.shown(factor))
        return lines

    varying = [density for density in job.prior.densities if not density.has_point]
    log_norm = job.prior.log_normalisation.value
    extras = [*terms(job.prior.extras), *([f"total += {code.literal(-log_norm)}"] if log_norm else [])]
    data = terms(job.data)
    if nested:
        steps, rest = ["x = np.array(u, dtype=float)"], []
        for density in varying:
            try:
                lines, exact = _transform(density, free)
            except code.UnstatableError:
                missing.append(job.shown(density))
                continue
            steps += lines
            rest += [] if exact else [density]
        parts = [
            ("prior_transform(u)", "A point of the unit cube, as the parameters NAMES.", [*steps, "return x"])
        ]
        data = [*terms(rest, boxed=True), *extras, *data]
    else:
        lines = ["total = 0.0", *terms(varying), *extras, "return float(total)"]
        parts = [("log_prior(x)", "The log prior density of the parameters NAMES.", lines)]
    if data:
        parts.append(
            ("extra_log_likelihood(x)", "Add this to ln L.", ["total = 0.0", *data, "return float(total)"])
        )
    # What cannot be written stops the file from running, so that no run goes ahead under another prior.
    lacking = "write in " + "; ".join(dict.fromkeys(missing))
    stop = [f"raise NotImplementedError({lacking!r})"] if missing else []
    remarks = (
        ["The chain may lack some sampled parameters: add their priors."]
        if samples.log_likelihood is None
        else []
    )
    starts = job.starts()
    centres, widths = (
        zip(*(centre_and_width(starts[name]) for name in free), strict=True) if free else ((), ())
    )
    constants = [f"NAMES = {free!r}", *([f"FIXED = {fixed!r}"] if fixed else [])]
    constants += [] if nested else [f"START = {list(centres)!r}", f"SPREAD = {list(widths)!r}"]
    text = (
        job.header(*remarks)
        + "\nimport numpy as np\nfrom scipy import stats\n\n"
        + "\n".join([*stop, *constants])
        + "\n"
    )
    for signature, purpose, lines in parts:
        text += f'\n\ndef {signature}:\n    """{purpose}"""\n' + "".join(f"    {line}\n" for line in lines)
    if samples.source.format == "multinest":
        text += "\n\n" + comments(
            ["PyMultiNest's solve() takes prior_transform as it is; run() fills its cube in place."]
        )
    return {".py": text}


def _transform(density: Density, free: list[str]) -> tuple[list[str], bool]:
    """Lines that set the density's parameters, and whether they draw from it or only from a box round it."""
    at = [free.index(name) for name in density.names]
    if isinstance(density, Univariate) and code.in_scipy(density.family):
        return [f"x[{at[0]}] = {code.scipy_call(density.family, 'ppf', f'u[{at[0]}]')}"], True
    if isinstance(density, Transformed) and (found := code.reparametrised(density)):
        drawn = code.scipy_call(found[1], "ppf", f"u[{at[0]}]")
        return [f"x[{at[0]}] = {code.expression(found[2], lambda _: drawn)}"], True
    flats = code.box(density).values()
    return [
        f"x[{i}] = {code.scipy_call(flat, 'ppf', f'u[{i}]')}" for i, flat in zip(at, flats, strict=True)
    ], False
