"""From whatever the user points at to a Run, and from a Run to a store."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

import numpy as np

from evidencesens import inputs
from evidencesens.calls.likelihoods import is_code
from evidencesens.errors import InputError, suggestion
from evidencesens.io import ReadOptions, is_plain_data, read_samples, store
from evidencesens.io.atomic import check_target
from evidencesens.io.files import as_path
from evidencesens.messages import option
from evidencesens.progress import Progress
from evidencesens.reach import CALL_KEYWORDS, Reach
from evidencesens.run import Run
from evidencesens.samples import Samples
from evidencesens.stating import Definitions, StatedPrior, audited, pool_of, restated

# A path, a Run, a list of those to pool, plain arrays, or a sampler's own object. The last can be of any class.
Chain = Any

# These keywords describe plain arrays only. The others name a column, or hold one for plain arrays.
_ARRAY_KEYWORDS = ("weights", "log_weights", "labels", "kind")
_PER_ROW_KEYWORDS = ("log_likelihood", "log_posterior", "log_prior", "chain")


def read(
    source: Chain,
    *,
    prior: StatedPrior = None,
    define: Definitions = None,
    burn_in: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    extrapolate: bool = False,
    likelihood: Any = None,
    max_calls: int | None = None,
    target_error: float | None = None,
    save_calls: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    executor: Any = None,
    progress: Progress = iter,
    **options: Any,
) -> Run:
    """Read and audit a chain.

    Parameters
    ----------
    source
        A run's root, file or folder, a store, a sampler's live object, plain arrays, or a Run that was read before.
        A list of paths or Runs is pooled.
    prior
        The prior that the chain was sampled under, where its files do not say: a spec, or the path of a prior file.
        The statement "flat" gives each parameter that has no other a flat prior within its recorded range.
        In a pool each statement fills in what a chain's files lack, and "2: SPEC" is for the second chain alone.
    define
        Names for functions of the parameters, such as "mnu = 3*m_ncdm".
    burn_in
        A fraction of each chain, or a number of rows. By default it is found from the traces.
    seed
        The seed of the flows. The default is 0, or a store's own.
    device
        Where flows are fitted, such as "cuda". The default is "cpu".
    extrapolate
        Where the rows cannot answer, go past them with a fit to the stored ln L.
    likelihood
        Where the rows cannot answer, call this: a function that returns ln L at one point, a Cobaya model, a bilby
        likelihood, "FILE.py:FUNCTION", or "cobaya" to build it from the run's own input. A function's arguments name
        the columns, or it takes one array of the sampled parameters.
    max_calls
        The most calls, for all the questions together. The default is 300.
    target_error
        Calls are spent on a question until its error is this small. The default is 0.05.
    save_calls
        A file that keeps each call as it ends. Calls that it holds already are used, and not made again.
    workers, executor
        Make each round of calls on so many local processes, or on a `concurrent.futures` executor or Dask client.
    progress
        A function such as `tqdm` that wraps each round of calls.
    **options
        What the columns are, where the files do not say: `format`, `names`, `sampled`, `derived`, `weight`,
        `log_weight`, `log_likelihood`, `log_prior`, `log_posterior`, `chain`, `temperature` and `allow_pickle`.
        Plain arrays also take `weights`, `log_weights`, `labels` and `kind`.

    Returns
    -------
    Run
        It keeps the flows that are fitted to it, so pass it on to ask several questions of one chain.

    Examples
    --------
    >>> run = es.read(es.example_chain(), define="logr = log10(r)")
    >>> run.samples.sampled
    ('r', 'BBdust', 'BBbetadust')
    """
    stored = options.get("log_likelihood")
    if is_code(stored) and (
        not isinstance(stored, str) or ".py:" in stored
    ):  # A column's name may have a colon.
        raise InputError(
            option("log_likelihood")
            + " takes a column or its values. For a function, use "
            + option("likelihood")
        )
    values = (likelihood, save_calls, max_calls, target_error, workers, executor)
    given = {key: value for key, value in zip(CALL_KEYWORDS, values, strict=True) if value is not None}
    with inputs.apart() as files:
        reach = (source.reach if isinstance(source, Run) else Reach()).changed(extrapolate, given, progress)
        run = _read(source, prior, define, burn_in, seed, device, options).with_reach(reach)
        inputs.note_chain(run.samples.source.path, run.samples.source.files)
    run.inputs.update(files)
    inputs.note(run.inputs)
    return run


def _read(
    source: Chain,
    prior: StatedPrior,
    define: Definitions,
    burn_in: float | None,
    seed: int | None,
    device: str | None,
    options: dict[str, Any],
) -> Run:
    if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < 2**32):
        raise InputError(f"the seed must be a whole number from 0 to 2**32 - 1, not {seed!r}")
    options = {key: value for key, value in options.items() if not _is_blank(value)}
    known = [*(field.name for field in fields(ReadOptions)), *_ARRAY_KEYWORDS]
    if unknown := [key for key in options if key not in known]:
        raise InputError(f"there is no option {unknown[0]!r}; {suggestion(unknown[0], known)}")
    if isinstance(source, list | tuple) and any(isinstance(part, str | os.PathLike | Run) for part in source):
        if len(source) > 1:
            runs = [read(part, burn_in=burn_in, seed=seed, device=device, **options) for part in source]
            return pool_of(runs, prior, define)
        return read(
            source[0], prior=prior, define=define, burn_in=burn_in, seed=seed, device=device, **options
        )

    if isinstance(source, Run):
        if options:
            raise InputError(f"{next(iter(options))} applies when a chain is first read, not to a Run")
        inputs.note(source.inputs)
        return restated(_with_settings(source, seed, device), prior, define, burn_in)

    samples, stored = _samples(source, options)
    choices = stored.get("choices", {})
    if burn_in is None and "burn_in" in choices:
        burn_in = float(choices["burn_in"])
    seed = int(choices.get("seed", 0) if seed is None else seed)
    fit = stored.get("fit", {})
    return audited(samples, prior, define, burn_in=burn_in, seed=seed, device=device or "cpu", stored_fit=fit)


def import_(
    source: Chain,
    output: str | os.PathLike[str],
    *,
    fit: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Run:
    """Write a chain to one HDF5 store, which every analysis can read.

    Parameters
    ----------
    source
        Anything that `read` takes, but not several runs.
    output
        The file to write.
    fit
        Fit the flow and store it too, so that ln Z need not be worked out again.
    overwrite
        Replace `output` if it exists.
    **options
        As for `read`.

    Returns
    -------
    Run
        The run that was written.

    Examples
    --------
    >>> run = es.import_(es.example_chain(), "copy.h5")
    >>> es.read("copy.h5").prior == run.prior
    True
    """
    check_target(output, overwrite)
    run = read(source, **options)
    check_target(output, overwrite)  # Only now is it known which files are inputs.
    if run.pool:
        raise InputError("a store holds one run: import each, and pool the stores")
    choices = {"seed": np.array(run.seed)}
    if run.burn_in is not None:
        choices["burn_in"] = np.array(run.burn_in)
    stored = {"choices": choices}
    if fit and run.posterior.log_posterior is not None:
        stored["fit"] = run.fit_arrays()
    store.write(output, run.samples, stored, overwrite)
    return run


def _with_settings(run: Run, seed: int | None, device: str | None) -> Run:
    """`run` itself, with its fits, unless the seed or the device is another."""
    seed, device = run.seed if seed is None else int(seed), device or run.device
    if (seed, device) == (run.seed, run.device):
        return run
    if run.pool:
        return pool_of([_with_settings(member, seed, device) for member in run.pool.runs], None, None)
    return replace(run, seed=seed, device=device, same_flow_as=None)


def _is_blank(value: object) -> bool:
    """Whether it is what the command line passes for an option that was not given."""
    return value is None or value is False or (isinstance(value, tuple | list) and not value)


def _samples(source: Chain, options: dict[str, Any]) -> tuple[Samples, store.Extras]:
    """The samples, and whatever else is stored with them."""
    if isinstance(source, str | os.PathLike) and not options:
        path = as_path(source)
        with suppress(OSError):  # The registry says what is wrong with such a path.
            if store.is_store(path):
                return store.read(path)

    with_values = [key for key, value in options.items() if _holds_values(key, value)]
    if with_values:
        # A sampler's object has weights and roles of its own, which reading it as a bare table would lose.
        if not is_plain_data(source):
            raise InputError(
                f"{with_values[0]}= takes values only for plain arrays; a {type(source).__name__} holds its own"
            )
        from evidencesens.io.readers.plain_arrays import from_arrays

        for_arrays = [key for key in options if key in (*with_values, "names", "derived")]
        source = from_arrays(source, **{key: options.pop(key) for key in for_arrays})
    if isinstance(source, Samples) and not options:
        return source, {}
    return read_samples(source, ReadOptions(**options)), {}


def _holds_values(key: str, value: object) -> bool:
    """Whether an option holds data for plain arrays, and does not merely name columns."""
    if key in _PER_ROW_KEYWORDS:
        return not isinstance(value, str | int)
    return key in _ARRAY_KEYWORDS or (key == "derived" and isinstance(value, Mapping))
