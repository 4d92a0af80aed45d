import dataclasses
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import evidencesens as es
from evidencesens.errors import InputError, ReadError
from evidencesens.io import atomic, read_samples, store
from evidencesens.messages import for_command_line, for_python, option
from evidencesens.priors import spec
from evidencesens.priors.prior import Prior
from evidencesens.samples import SamplerEvidence, Samples, Source
from tests.fixtures.generate import posterior

FORMAT_1 = Path(__file__).with_name("format_1.h5")
FITTED = Path(__file__).parents[1] / "fixtures" / "store" / "fitted.h5"
# What the release that wrote FITTED gave for it.
FITTED_LOG_Z, FITTED_ERROR = -1005.1410005277302, 0.0005000489776257013
PRIOR = (
    "r ~ loguniform(1e-5, 0.5); log(m) ~ normal(0, 2); (a, b) ~ mvnormal([0, 1], [[1, 0.3], [0.3, 2]]);"
    "`Ω/h` ~ 0.3*uniform(0, 1) + 0.7*beta(2, 3); a + b < 9; H0 *= normal(70, 5); a *= exp(-a**2)"
)
EXTRAS = {
    "fit": {"matrix": np.arange(6.0).reshape(2, 3), "names": np.array(["r", "Ω/h"]), "seed": np.array(7)}
}


def full_samples():
    """Every field set. `store.write(FORMAT_1, full_samples(), EXTRAS)` made the fixture, in format 1."""
    t = np.arange(1, 9) / 16
    columns = {"r": t / 2, "m": 1 + t, "a": t - 1, "b": t * t, "Ω/h": 1 - t, "H0": 70 + t}
    samples = Samples(
        columns=columns,
        sampled=("r", "m", "a", "b", "Ω/h"),
        log_weights=np.append(-np.inf, t[1:]),
        kind="nested",
        source=Source(
            "arrays", "run/root", ("run/root.txt",), ("a note",), ("a warning",), {"input": "a: 1\n"}
        ),
        chain=np.arange(8) // 4,
        log_likelihood=-t,
        log_prior=-2 * t,
        log_posterior=-3 * t,
        log_prior_normalised=True,
        log_birth=-t - 1,
        sampler_evidence=SamplerEvidence(-4.25, 0.125, "zero prior", -0.5),
        noise_log_z=-11.5,
        labels={"Ω/h": r"\Omega/h"},
        scales={"m": 0.01},
        units={"H0": "km/s/Mpc"},
        periodic=("b",),
        roles_known=False,
        missing=("A_planck",),
        usable=t > 0.1,
        burn_in_removed=True,
        no_likelihood_because="a reason",
    )
    scope = samples.scope.defining("mnu = 3*m")
    return dataclasses.replace(
        samples, prior=spec.apply(Prior(), PRIOR, scope), definitions=scope.definitions
    )


def exactly(value):
    """A form in which == compares bits, types and order."""
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype.kind == "U" else (value.dtype, value.tobytes())
        return value.shape, content
    if isinstance(value, Samples):
        return [exactly(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        return [(key, exactly(item)) for key, item in value.items()]
    return value


@pytest.fixture
def saved(tmp_path):
    store.write(tmp_path / "run.h5", full_samples(), EXTRAS)
    return tmp_path / "run.h5"


def refusal(path):
    with pytest.raises(ReadError) as caught:
        store.read(path)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_the_example_sets_every_field(tmp_path):
    samples = full_samples()
    # Format 1 has no place for these two. That the user said "flat" is for one command, and is not stored.
    assumed, cuts = (spec.read(text, samples.scope) for text in ("r ~ uniform(0, 1)", "H0 < 80"))
    samples = dataclasses.replace(samples, assumed_prior=assumed, user_cuts=cuts.extras)
    store.write(tmp_path / "run.h5", samples)
    assert exactly(store.read(tmp_path / "run.h5")[0]) == exactly(samples)
    samples = dataclasses.replace(samples, flat_stated=True)
    bare = Samples({"x": np.zeros(1)}, ("x",), np.zeros(1), "mcmc", Source("other"))
    assert all(ours != default for ours, default in zip(exactly(samples), exactly(bare), strict=True))


@pytest.mark.parametrize("mapped", [False, True])
def test_round_trip_is_exact(saved, mapped, monkeypatch):
    monkeypatch.setattr(store, "MAPPED_FROM_BYTES", 0 if mapped else 1 << 40)
    samples, extras = store.read(saved)
    assert exactly(samples) == exactly(full_samples())
    assert exactly(extras) == exactly(EXTRAS)
    assert samples.columns["r"].flags.aligned
    assert samples.columns["r"].flags.owndata != mapped
    samples.columns["r"][:] = 0
    assert exactly(store.read(saved)[0]) == exactly(full_samples())


def test_a_format_1_store_opens_whole():
    samples, extras = store.read(FORMAT_1)
    assert exactly(samples) == exactly(full_samples())
    assert exactly(extras) == exactly(EXTRAS)


def test_a_store_from_the_first_release_opens_whole():
    samples, extras = store.read(FITTED)
    x = np.column_stack([samples.columns[name] for name in posterior.NAMES])
    assert (samples.n_rows, samples.sampled, samples.derived) == (2000, posterior.NAMES, ("amp",))
    assert np.allclose(samples.log_likelihood, posterior.log_likelihood(x), rtol=0, atol=1e-9)
    assert np.allclose(samples.columns["amp"], posterior.amp(x), rtol=1e-12)
    assert samples.prior.text == posterior.PRIOR
    assert {name: expr.text for name, expr in samples.definitions.items()} == {"odds": "r / omegam"}
    assert samples.source.notes == (
        "the column log_likelihood is taken as --log-likelihood",
        "the rows are taken as one Markov chain, in order",
        "took amp as derived: each follows from the columns that have priors",
    )
    assert samples.source.details == {}
    assert extras["choices"]["seed"] == 3
    assert extras["fit"]["flow.0.0.cholesky"].size


@pytest.mark.parametrize(
    ("imported_again", "seed", "reused"), [(False, None, False), (True, None, True), (True, 4, False)]
)
def test_a_stored_fit_is_used_only_if_this_estimator_made_it(tmp_path, imported_again, seed, reused):
    """The first release's fit is made again, and so is one for another seed. Only a new fit imports torch."""
    path = tmp_path / "again.h5" if imported_again else FITTED
    if imported_again:
        es.import_(FITTED, path, fit=True)
    program = (
        "import json, sys, evidencesens as es\n"
        f"found = es.evidence({str(path)!r}, seed={seed})\n"
        "print(json.dumps([found.log_z, found.log_z_err, 'torch' in sys.modules]))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    log_z, error, imported_torch = json.loads(done.stdout)
    assert log_z == pytest.approx(posterior.LOG_Z, abs=3 * error)
    assert log_z == pytest.approx(FITTED_LOG_Z, abs=3 * FITTED_ERROR)
    assert imported_torch != reused


def test_both_wordings_of_a_message_come_back(tmp_path):
    note, warning = "name it with " + option("names"), "try " + option("burn_in", 0.3)
    because = "add " + option("log_likelihood", "-0.5*chi2")
    source = Source("table", notes=("plain", note), warnings=(warning,))
    store.write(
        tmp_path / "run.h5", dataclasses.replace(full_samples(), source=source, no_likelihood_because=because)
    )
    back, _ = store.read(tmp_path / "run.h5")
    texts = [*back.source.notes, *back.source.warnings, back.no_likelihood_because]
    with_flags = ["plain", "name it with --names", "try --burn-in 0.3", 'add --log-likelihood="-0.5*chi2"']
    assert [for_command_line(text) for text in texts] == with_flags
    assert [for_python(text) for text in texts] == [
        "plain",
        "name it with names=",
        "try burn_in=0.3",
        'add log_likelihood="-0.5*chi2"',
    ]
    with h5py.File(tmp_path / "run.h5") as file:
        assert json.loads(file["description"][()])["source"]["notes"] == with_flags[:2]


names = st.text(max_size=5) | st.sampled_from([".", "..", "a/b", "%", "%2E", "\0", "\udc80"])


@st.composite
def any_samples(draw):
    n = draw(st.integers(1, 4))
    floats, number = hnp.arrays(np.float64, n), st.floats(allow_nan=False)
    columns = draw(st.dictionaries(names, floats, min_size=1, max_size=3))
    texts = st.lists(names, max_size=2).map(tuple)
    tables = st.dictionaries(names, names, max_size=2)
    optional = ("log_likelihood", "log_prior", "log_posterior", "log_birth")
    return Samples(
        columns,
        tuple(draw(st.lists(st.sampled_from(list(columns)), min_size=1, unique=True))),
        draw(floats),
        draw(st.sampled_from(["mcmc", "ensemble", "nested", "independent"])),
        draw(st.builds(Source, names, names, texts, texts, texts, tables)),
        chain=draw(st.none() | hnp.arrays(np.int64, n)),
        usable=draw(st.none() | hnp.arrays(bool, n)),
        sampler_evidence=draw(
            st.none() | st.builds(SamplerEvidence, number, st.none(), st.just("zero prior"))
        ),
        noise_log_z=draw(st.none() | number),
        labels=draw(tables),
        scales=draw(st.dictionaries(names, number, max_size=2)),
        missing=draw(texts),
        **{name: draw(st.none() | floats) for name in optional},
    )


any_array = hnp.arrays(
    st.sampled_from([np.float64, np.float32, np.int64, bool, "U3"]), hnp.array_shapes(min_dims=0, min_side=0)
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(any_samples(), st.dictionaries(names, st.dictionaries(names, any_array, max_size=2), max_size=2))
def test_any_names_and_values_come_back(tmp_path_factory, samples, extras):
    path = tmp_path_factory.getbasetemp() / "any.h5"
    store.write(path, samples, extras, overwrite=True)
    back, extras_back = store.read(path)
    assert exactly(back) == exactly(samples)
    assert exactly(extras_back) == exactly(extras)


def with_prior(change):
    samples = full_samples()
    return dataclasses.replace(samples, prior=spec.apply(samples.prior, change, samples.scope))


def test_a_function_is_kept_as_its_values(tmp_path):
    samples = with_prior(lambda a, b: -((a - b) ** 2))
    store.write(tmp_path / "run.h5", samples)
    back, _ = store.read(tmp_path / "run.h5")
    assert back.prior.extras[-1].depends == ("a", "b")
    assert back.sampled == samples.sampled
    assert np.array_equal(back.prior.log_density(back.columns), samples.prior.log_density(samples.columns))


def test_what_has_no_plain_form_is_refused_and_leaves_nothing(tmp_path):
    class Homemade:
        logpdf = cdf = ppf = staticmethod(lambda x: x)
        support = staticmethod(lambda: (0.0, 1.0))

    with pytest.raises(InputError, match="keeps priors as text"):
        store.write(tmp_path / "run.h5", with_prior({"r": Homemade()}))
    with pytest.raises(InputError, match="only numbers and text"):
        store.write(tmp_path / "run.h5", full_samples(), {"fit": {"object": np.array([{}])}})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("interruption", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "long\ntext"), InputError)],
)
def test_an_interrupted_write_leaves_the_old_file_whole(saved, monkeypatch, interruption, seen):
    before, write_array = saved.read_bytes(), store._write_array

    def failing(file, key, values):
        if key == "columns/b":
            raise interruption
        write_array(file, key, values)

    monkeypatch.setattr(store, "_write_array", failing)
    with pytest.raises(seen):
        store.write(saved, full_samples(), overwrite=True)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_file_is_replaced_only_when_asked_and_keeps_its_permissions(saved):
    saved.chmod(0o600)
    with pytest.raises(InputError, match="exists"):
        store.write(saved, full_samples())
    assert store.read(saved)[1]
    store.write(saved, full_samples(), overwrite=True)
    assert not store.read(saved)[1]
    assert saved.stat().st_mode & 0o777 == 0o600


def test_the_chain_itself_is_never_replaced(tmp_path):
    chain = tmp_path / "chain.h5"
    chain.write_text("rows")
    samples = dataclasses.replace(full_samples(), source=Source("emcee", str(chain), ("chain.h5",)))
    with pytest.raises(InputError, match="chain's own files"):
        store.write(chain, samples, overwrite=True)
    assert chain.read_text() == "rows"


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(InputError, match="exists"), atomic.writing(tmp_path / "out.png") as aside:
        assert aside.suffix == ".png"
        (tmp_path / "out.png").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_places_that_cannot_be_written_are_named(tmp_path, monkeypatch):
    for path, cause in [(tmp_path / "absent" / "a.h5", "no folder"), (tmp_path, "is a folder")]:
        with pytest.raises(InputError, match=cause):
            atomic.check_target(path, overwrite=True)
    monkeypatch.setattr(os, "access", lambda *_: False)  # the tests may run as root
    with pytest.raises(InputError, match="permission denied"):
        atomic.check_target(tmp_path / "a.h5")


def test_a_newer_format_is_refused_by_name(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["format_version"] = store.VERSION + 1
    assert f"store format {store.VERSION + 1}" in refusal(saved)


def test_absent_foreign_and_cut_files_get_one_line(saved):
    other = saved.with_name("other.h5")
    assert "no such file" in refusal(other)
    with h5py.File(other, "w") as file:
        file["x"] = [1.0]
    assert "not an evidencesens store" in refusal(other)
    for content in (b"", b"1 2 3\n", saved.read_bytes()[:-100]):
        other.write_bytes(content)
        assert "damaged" in refusal(other)


def test_a_changed_byte_is_noticed_or_harmless(saved):
    whole, expected, noticed = saved.read_bytes(), exactly(full_samples()), 0
    for position in range(0, len(whole), len(whole) // 60):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 0x14]) + whole[position + 1 :])
        try:
            assert exactly(store.read(saved)[0]) == expected
        except ReadError:
            noticed += 1
    assert noticed > 20


@pytest.mark.parametrize("how", ["link", "group link", "raw", "virtual", "hollow"])
def test_data_outside_the_file_are_not_read(saved, how):
    twin, raw = saved.with_name("twin.h5"), saved.with_name("raw.bin")
    twin.write_bytes(saved.read_bytes())
    raw.write_bytes(full_samples().columns["r"].tobytes())
    with h5py.File(saved, "r+") as file:
        key, checksum = "columns" if how == "group link" else "columns/r", file["columns/r"].attrs["checksum"]
        del file[key]
        if "link" in how:
            file[key] = h5py.ExternalLink(str(twin), key)
        elif how == "virtual":
            layout = h5py.VirtualLayout((8,), "f8")
            layout[:] = h5py.VirtualSource(str(twin), key, (8,))
            file.create_virtual_dataset(key, layout).attrs["checksum"] = checksum
        else:
            place = {"shape": (8,), "external": [(str(raw), 0, 64)]} if how == "raw" else {"shape": (10**12,)}
            file.create_dataset(key, dtype="f8", **place).attrs["checksum"] = checksum
    assert ("a link" if "link" in how else "not in the file") in refusal(saved)


def test_the_registry_knows_a_store_by_its_content(saved):
    renamed = saved.rename(saved.with_name("run.anything"))
    assert exactly(read_samples(renamed)) == exactly(full_samples())
    renamed.write_bytes(renamed.read_bytes()[:3000])
    with pytest.raises(ReadError, match="import the chain again"):
        read_samples(renamed)


def test_a_repair_is_still_told_after_a_store_is_written(tmp_path):
    x = np.random.default_rng(0).normal(size=(2000, 2))
    run = es.read(
        {"a": x[:, 0], "b": x[:, 1], "c": x.sum(axis=1)}, prior="a ~ normal(0, 9); b ~ normal(0, 9)"
    )
    es.import_(run, tmp_path / "first.h5")
    for again in (
        run,
        es.import_(tmp_path / "first.h5", tmp_path / "second.h5"),
        es.read(tmp_path / "second.h5"),
    ):
        assert sum("took c as derived" in note for note in es.info(again).notes) == 1
