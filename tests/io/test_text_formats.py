"""Every text format, on the one known posterior; and how the registry finds a run."""

import random
import subprocess
import sys

import numpy as np
import pytest

from evidencesens.arrays import log_sum, normalised_weights
from evidencesens.errors import InputError
from evidencesens.io import is_plain_data, names_a_run
from evidencesens.priors import spec
from tests.fixtures.generate import posterior
from tests.fixtures.text_formats import FIXTURES
from tests.io.object_checks import FOLDER, TRUE_MEAN, assert_text_parses_back, points, read, refusal
from tests.io.text_checks import assert_same, unpacked

IDS = [str(path.relative_to(FOLDER)) for path, _, _ in FIXTURES]
FOLDERS = {
    "cobaya/mcmc": "cobaya",
    "cobaya/post": "cobaya",
    "getdist": "getdist",
    "cosmomc": "cosmomc",
    "montepython": "montepython",
    "polychord": "polychord",
    "multinest": "multinest",
    "ultranest": "ultranest",
    "stan": "stan",
    "ptmcmc": "ptmcmc",
}


@pytest.mark.parametrize(("path", "options", "stated"), FIXTURES, ids=IDS)
def test_each_fixture_is_the_known_posterior(path, options, stated):
    samples = read(path, **options)
    x = points(samples)
    assert [name.rpartition("--")[2] for name in samples.sampled] == list(posterior.NAMES)
    digits = 6e-3 if "montepython" in str(path) else 1e-3
    np.testing.assert_allclose(samples.log_likelihood, posterior.log_likelihood(x), rtol=0, atol=digits)

    weights = normalised_weights(samples.log_weights)
    assert (abs(weights @ x - TRUE_MEAN) < 0.2 * posterior.SD).all()
    spread = np.sqrt(weights @ (x - TRUE_MEAN) ** 2) / posterior.draw(5000, np.random.default_rng(0)).std(
        axis=0
    )
    assert (abs(spread - 1) < 0.12).all()  # a chain left at temperature 2 is 1.4 times as wide

    assert bool(stated) != bool(samples.prior.densities)
    prior = spec.apply(samples.prior, stated, samples.scope) if stated else samples.prior
    constant, left = prior.log_normalisation, prior.unintegrable
    assert not left
    np.testing.assert_allclose(
        prior.log_density(samples.columns) - constant.value, posterior.log_prior(x), atol=1e-3
    )
    assert_text_parses_back(prior, samples.scope)
    if own := samples.sampler_evidence:
        assert abs(own.log_z - posterior.LOG_Z) < 4 * own.error
    assert not samples.source.warnings
    assert all(
        values.flags.c_contiguous and values.dtype == np.float64 for values in samples.columns.values()
    )


def test_weights_from_birth_contours_give_polychords_own_evidence():
    samples = read(FOLDER / "polychord/toy")
    assert log_sum(samples.log_weights) == pytest.approx(samples.sampler_evidence.log_z, abs=0.03)
    assert np.isneginf(samples.log_birth).sum() == 200


@pytest.mark.parametrize("name", FOLDERS)
def test_any_file_or_the_folder_gives_the_same_run(name):
    whole = read(f"{FOLDER / name}/")
    assert whole.source.format == FOLDERS[name]
    for file in (file for file in (FOLDER / name).rglob("*") if file.is_file()):
        assert_same(read(file), whole)


@pytest.mark.parametrize("name", FOLDERS)
def test_windows_files_in_an_awkward_folder(tmp_path, name):
    folder = unpacked(name, tmp_path / "CMB + BAO [v2] (new)")
    for file in (file for file in folder.rglob("*") if file.is_file()):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n\r\n")
    (folder / "notes.txt").write_bytes(b"\0\1\2")
    assert_same(read(folder), read(FOLDER / name))


def test_a_bare_root_in_the_current_folder(monkeypatch):
    for name, root in (
        ("cobaya/mcmc", "toy"),
        ("cosmomc", "toy"),
        ("montepython", "."),
        ("multinest", "toy-"),
    ):
        monkeypatch.chdir(FOLDER / name)
        assert_same(read(root), read(FOLDER / name))
    monkeypatch.chdir(FOLDER / "ultranest/toy/chains")
    assert read("weighted_post.txt.gz").source.format == "ultranest"


def test_a_root_must_be_whole():
    assert read(FOLDER / "cobaya/mcmc/toy.").n_rows == read(FOLDER / "cobaya/mcmc").n_rows
    assert read(FOLDER / "multinest/toy").source.format == "multinest"
    assert read(FOLDER / "cosmosis/emcee").kind == "ensemble"
    assert "toy.post.tau (cobaya)" in refusal(FOLDER / "cobaya/post/toy")


def test_a_folder_with_two_runs_lists_them():
    message = refusal(FOLDER / "cobaya")
    assert "4 runs" in message
    assert "tempered/toy (cobaya)" in message


def test_what_is_no_chain_gets_one_line(tmp_path):
    (tmp_path / "empty.txt").touch()
    (tmp_path / "binary.txt").write_bytes(bytes(range(256)))
    (tmp_path / "letter.txt").write_text("Dear colleague,\nthe chain follows.\n")
    (tmp_path / "folder").mkdir()
    assert "is empty" in refusal(tmp_path / "empty.txt")
    assert "binary" in refusal(tmp_path / "binary.txt")
    assert "cobaya needs" in refusal(tmp_path / "letter.txt")
    assert "montepython needs log.param" in refusal(tmp_path / "folder")
    assert "no such file" in refusal(tmp_path / "absent/run")
    assert "did you mean 'toy'" in refusal(FOLDER / "cosmomc/toj")
    assert "is empty" in refusal("")
    assert "is not a chain" in refusal(3.5)
    assert "did you mean 'cobaya'" in refusal(tmp_path, format="cobya")
    assert "weight= does not apply" in refusal(FOLDER / "cobaya/mcmc", weight=1)


def test_which_texts_name_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unpacked("cobaya/mcmc", tmp_path).rename("r=0")
    (tmp_path / "w=-1").mkdir()
    (tmp_path / "w=-1/letter.txt").write_text("Dear colleague,\nthe chain follows.\n")
    (tmp_path / "tau=0.05.txt").write_text("x y\n1 2\n")
    (tmp_path / "pointer.1.txt").write_text("version https://git-lfs.github.com/spec/v1\n")
    runs = [
        "r=0",
        "r=0/toy",
        "r=0/toy.updated.yaml",
        "tau=0.05",
        "pointer",
        "pointer.1.txt",
        str(FOLDER / "cobaya"),
    ]
    assert [text for text in runs if not names_a_run(text)] == []
    others = [
        "w=-1",
        "w=-1/letter.txt",
        "tau=0",
        "r=0/to",
        "point",
        "r ~ uniform(0, 1/2)",
        "~nobody-here",
        "",
    ]
    assert [
        text for text in [*others, "r=0\0", "r" * 10**6, "r/" * 10**4, "\ud800"] if names_a_run(text)
    ] == []


def test_plain_data_is_told_from_a_samplers_own():
    import pandas as pd

    frame = pd.DataFrame({"x": [1.0, 2.0], "weights": [1.0, 3.0]})
    assert all(map(is_plain_data, [np.ones((3, 2)), [[1.0], [2.0]], {"x": [1.0]}, frame, frame["x"]]))
    dynesty = {"samples": [[1.0]], "logl": [0.0], "logwt": [0.0]}
    assert not any(
        map(is_plain_data, [dynesty, frame.set_index("weights"), read(FOLDER / "cosmomc"), FOLDER])
    )


def test_roles_can_be_overridden():
    samples = read(FOLDER / "cobaya/mcmc", derived=("tau",))
    assert samples.sampled == samples.prior.parameters == ("omegam", "r")
    assert read(FOLDER / "cosmosis/emcee.txt.gz", sampled="r,tau").sampled[0] == "cosmological_parameters--r"
    assert "both" in refusal(FOLDER / "cosmomc", sampled=("r",), derived=("r",))


def test_reading_a_text_run_imports_nothing_heavy():
    code = (
        "import sys; from evidencesens.io import read_samples; read_samples(sys.argv[1]);"
        "print(*{'pandas', 'scipy.stats', 'torch', 'anesthetic', 'h5py', 'matplotlib'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, str(FOLDER / "cobaya/mcmc")]
    assert not subprocess.run(command, capture_output=True, check=True, cwd=FOLDER.parents[1]).stdout.strip()


PIECES = [
    b"",
    b"\n",
    b" ",
    b"#",
    b"-",
    b"0",
    b"nan",
    b"inf",
    b"1e999",
    b"[",
    b"]",
    b":",
    b"=",
    b"'",
    b"*",
    b"\xff",
    b"-1",
]


def mutated(data, rng):
    words = data.replace(b"\n", b" \n ").split(b" ")
    filled = [i for i, word in enumerate(words) if word] or [0]
    i = rng.choice(filled[: rng.choice([30, 300, None])])
    piece, other = rng.choice(PIECES), words[rng.choice(filled)]
    words[i] = rng.choice([piece, other, words[i] + piece, piece + words[i]])
    return b" ".join(words[: rng.choice([i + 1, None, None, None])]).replace(b" \n ", b"\n")


def fuzz(folder, rounds, seed):
    rng, files = random.Random(seed), sorted(file for file in folder.rglob("*") if file.is_file())
    for _ in range(rounds):
        file = rng.choice(files)
        original = file.read_bytes()
        file.write_bytes(mutated(original, rng))
        try:
            assert read(file if "cosmosis" in folder.name else folder).n_rows
        except InputError as error:
            assert "\n" not in str(error)
        file.write_bytes(original)


@pytest.mark.parametrize("name", [*FOLDERS, "cobaya/external", "cosmosis"])
def test_damage_anywhere_gives_samples_or_one_line(tmp_path, name):
    fuzz(unpacked(name, tmp_path, rows=130), rounds=30, seed=0)
