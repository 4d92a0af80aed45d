"""From whatever the user points at, and what they say about it, to a Run; and from a Run to a store."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.audit import audit
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.io import ReadOptions, read_samples, store
from evidencesens.io.atomic import check_target
from evidencesens.io.density_files import with_files
from evidencesens.io.original_prior import with_prior
from evidencesens.pooling import Pool, pool
from evidencesens.priors.factors import Density
from evidencesens.priors.grammar import parse
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.run import Run
from evidencesens.samples import Samples
from evidencesens.weights.change import Change

_ARRAY_KEYWORDS = ("weights", "log_weights", "labels", "kind")


def read(
    source: Any,
    *,
    prior: Spec = None,
    define: str | Sequence[str] | Mapping[str, str] | None = None,
    burn_in: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    **options: Any,
) -> Run:
    """Read and audit a chain: a path, a sampler's live object, arrays, or a Run that was read before.

    `prior` states the original prior where the files do not, as a spec or the path of a prior file. `define`
    names functions of the parameters. `burn_in` is a fraction or a number of rows per chain; by default it is
    found. `options` say what the columns are: see `ReadOptions`, and `from_arrays` for arrays.

    A list of paths or Runs is pooled. `prior` and `define` then fill in what each one's files lack, and
    "2: SPEC" is for the second alone.
    """
    if isinstance(source, list | tuple) and any(isinstance(part, str | os.PathLike | Run) for part in source):
        common = {"burn_in": burn_in, "seed": seed, "device": device}
        if len(source) == 1:
            return read(source[0], prior=prior, define=define, **common, **options)  # type: ignore[arg-type]
        return _pooled([read(part, **common, **options) for part in source], prior, define)  # type: ignore[arg-type]
    options = {key: value for key, value in options.items() if not _is_blank(value)}
    if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < 2**32):
        raise InputError(f"the seed must be a whole number from 0 to 2**32 - 1, not {seed!r}")
    unchanged = _is_blank(prior) and not define and burn_in is None
    if isinstance(source, Run):
        if options:
            raise InputError(f"{next(iter(options))} applies when a chain is first read, not to a Run")
        seed, device = source.seed if seed is None else seed, device or source.device
        if unchanged:
            return (
                source
                if (seed, device) == (source.seed, source.device)
                else replace(source, seed=seed, device=device)
            )
        if isinstance(source, Pool):
            return read(source.runs, prior=prior, define=define, burn_in=burn_in, seed=seed, device=device)
        samples, fit, earlier = source.samples, source.stored_fit, source.burn_in
    else:
        samples, kept = _samples(source, options)
        fit, choices = kept.get("fit", {}), kept.get("choices", {})
        earlier = float(choices["burn_in"]) if "burn_in" in choices else None
        seed = int(choices.get("seed", 0)) if seed is None else seed
    burn_in = earlier if burn_in is None else burn_in
    before = samples.prior
    samples = _noting_overrides(_with_prior(_with_definitions(samples, define), prior), before)
    audited = audit(samples, burn_in)
    stated = Prior.of(Change(before, samples.prior).added)
    return Run(audited, audited.samples.prior, int(seed), device or "cpu", burn_in, stated, fit)


def import_(
    source: Any, output: str | os.PathLike[str], *, fit: bool = False, overwrite: bool = False, **options: Any
) -> Run:
    """Write a chain to a store that every analysis can read. With `fit`, the fitted flow goes in too."""
    check_target(output, overwrite)
    run = read(source, **options)
    if isinstance(run, Pool):
        raise InputError("a store holds one run: import each, and pool the stores")
    choices = {"seed": np.array(run.seed)} | (
        {} if run.burn_in is None else {"burn_in": np.array(run.burn_in)}
    )
    kept = {"choices": choices}
    if fit and run.posterior.log_density is not None:
        kept["fit"] = run.fit_arrays()
    store.write(output, run.samples, kept, overwrite)
    return run


def _pooled(runs: list[Run], prior: Spec, define: Any) -> Pool:
    if isinstance(define, Mapping):
        define = [f"{name} = {expression}" for name, expression in define.items()]
    for keyword, given in (("define", define), ("prior", prior)):
        for spec in given if isinstance(given, list | tuple) else [given] if given else []:
            numbered = re.match(r"\s*(\d+)\s*:(.*)", spec, re.S) if isinstance(spec, str) else None
            if numbered and not 1 <= int(numbered[1]) <= len(runs):
                raise InputError(f"--{keyword} {spec!r}: there are only {len(runs)} chains")
            if numbered:
                alone: dict[str, Any] = {keyword: [numbered[2].strip()]}
                runs[int(numbered[1]) - 1] = read(runs[int(numbered[1]) - 1], **alone)
            else:
                runs = filled_in(runs, keyword, spec)
    return pool(runs)


def filled_in(runs: list[Run], keyword: str, spec: Spec) -> list[Run]:
    """Each statement goes to the runs that can take it. It never replaces a prior that a run's files state."""
    parts = [spec] if not isinstance(spec, str) or names_a_file(spec) else re.split(r"[;\n]", spec)
    for part in (part for part in parts if not isinstance(part, str) or part.strip()):
        errors, taken = [], False
        for i, run in enumerate(runs):
            given: dict[str, Any] = {keyword: [part]}
            try:
                stated = read(run, **given)
            except SpecError as error:
                errors.append(error)
                continue
            replaced = Change(run.prior, stated.prior).removed
            if not any(isinstance(factor, Density) and factor.proper for factor in replaced):
                runs[i], taken = stated, True
        if not taken:
            raise (
                errors[0]
                if len(errors) == len(runs)
                else InputError(
                    f"--prior {str(part)!r}: every chain states its own; '2: SPEC' replaces the second's"
                )
            )
    return runs


def _is_blank(value: Any) -> bool:
    return value is None or value is False or (isinstance(value, tuple | list) and not value)


def _samples(source: Any, options: dict[str, Any]) -> tuple[Samples, Mapping[str, Mapping[str, np.ndarray]]]:
    known = [field.name for field in fields(ReadOptions)]
    if unknown := [key for key in options if key not in (*known, *_ARRAY_KEYWORDS)]:
        raise InputError(
            f"there is no option {unknown[0]!r}; {suggestion(unknown[0], [*known, *_ARRAY_KEYWORDS])}"
        )
    if isinstance(source, str | os.PathLike) and not options:
        with suppress(OSError, RuntimeError):  # the registry says what is wrong with such a path
            if store.is_store(path := Path(source).expanduser()):
                return store.read(path)
    per_row = ("log_likelihood", "log_posterior", "log_prior", "chain")
    arrays = [key for key in options if key in per_row and not isinstance(options[key], str | int)]
    given = [*arrays, *(key for key in _ARRAY_KEYWORDS if key in options)]
    if given or isinstance(options.get("derived"), Mapping):
        # A sampler's object has weights and roles of its own, which reading it as a bare table would lose.
        if type(source).__module__.partition(".")[0] not in ("builtins", "collections", "numpy", "pandas"):
            raise InputError(
                f"{(given or ['derived'])[0]}= takes values only for plain arrays; "
                f"a {type(source).__name__} holds its own"
            )
        from evidencesens.io.readers.arrays import from_arrays

        taken = [key for key in (*_ARRAY_KEYWORDS, *arrays, "names", "derived") if key in options]
        source = from_arrays(source, **{key: options.pop(key) for key in taken})
    if isinstance(source, Samples) and not options:
        return source, {}
    return read_samples(source, ReadOptions(**options)), {}


def _with_definitions(samples: Samples, define: str | Sequence[str] | Mapping[str, str] | None) -> Samples:
    if isinstance(define, Mapping):
        define = [f"{name} = {expression}" for name, expression in define.items()]
    scope = samples.scope
    for text in [define] if isinstance(define, str) else define or ():
        scope = scope.defining(text)
    return replace(samples, definitions=scope.definitions)


def names_a_file(text: Any) -> bool:
    """Whether something that may be a spec or a path is a path."""
    if isinstance(text, str):
        return os.path.exists(text) or not set(text) & set("~=<>") or text.startswith("~/")  # noqa: PTH110
    return isinstance(text, os.PathLike)


def _noting_overrides(samples: Samples, before: Prior) -> Samples:
    replaced = [
        density.text
        for density in before.on(samples.sampled).densities
        if density.proper and density not in samples.prior.densities
    ]
    if not replaced:
        return samples
    warning = f"--prior overrides what the chain itself says ({'; '.join(replaced)}), and every number rests on that"
    return replace(samples, source=replace(samples.source, warnings=(*samples.source.warnings, warning)))


def _with_prior(samples: Samples, given: Spec) -> Samples:
    if _is_blank(given):
        return samples
    for spec in given if isinstance(given, list | tuple) else [given]:
        if names_a_file(spec):
            from evidencesens.io.prior_files import read_prior_file

            if not Path(spec).expanduser().is_file():
                raise SpecError(f"--prior {str(spec)!r} is no file, and no spec such as 'x ~ uniform(0, 1)'")
            spec = read_prior_file(Path(spec).expanduser(), samples)
        if isinstance(spec, str):  # a table is kept whole, so that a store does not depend on its file
            spec = [with_files(statement, named=False) for statement in parse(spec, samples.scope.names)]
        samples = with_prior(samples, spec)
    for density in samples.prior.densities:
        if density.has_point:
            raise SpecError(
                f"{density.text}: --prior states what the chain was sampled under; to fix a value use --alt"
            )
    return samples
