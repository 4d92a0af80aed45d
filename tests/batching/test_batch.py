"""A batch's rows, its file, and its journal."""

import csv
import io
import json
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evidencesens as es
from evidencesens.batching.plan import plan
from evidencesens.cli import main
from evidencesens.tables.as_data import csv_text
from evidencesens.tables.parts import Table

CHAINS = Path(__file__).parents[2] / "chains"


def serial(folder, name="light.yaml", **options):
    return es.batch(folder / name, folder / "table.csv", workers=0, **options)


def test_rows_match_closed_forms_and_the_table_holds_them(folder, capsys):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    result = serial(folder, "batch.yaml")
    rows = [row for row in result.rows if row["chain"] == "whole.csv"]
    assert [row["question"] for row in rows] == ["original", "narrow", "=soft", "width", "width"]
    soft = 1 / 20 / math.sqrt(2 * math.pi * 5)
    for row, z in zip(rows, (1 / 400, 1 / 200, soft, 1 / 240, 1 / 320), strict=True):
        assert row["status"] == "ok"
        assert abs(row["log_z"] - math.log(z)) < 4 * row["log_z_err"] + 1e-5 < 0.1
        assert abs(row["x.mean"]) < 4 * row["x.mean_err"]
    assert [row["hyper.h"] for row in rows] == [None, None, None, 6, 8]
    with (folder / "table.csv").open(newline="") as file:
        table = list(csv.DictReader(file))
    assert len(table) == len(result.records()) == 25
    assert (table[-3]["question"], float(table[-3]["log_bf"])) == ("'=soft", rows[2]["log_bf"])
    assert capsys.readouterr() == ("", "")
    assert np.array_equal(state, np.random.get_state()[1])  # noqa: NPY002


def test_a_bad_chain_or_question_is_a_row_with_its_reason(folder, capsys):
    (folder / "runs" / "run1.csv").write_text("")
    text = (folder / "light.yaml").read_text().replace("chains:\n", "chains:\n  - gone\n  - none/*\n")
    (folder / "light.yaml").write_text(
        text.replace("alternatives:\n", "alternatives:\n  typo: xx ~ normal(0, 1)\n")
    )
    arguments = ["batch", str(folder / "light.yaml"), "-o", str(folder / "table.csv"), "-j", "0"]
    assert main([*arguments, "--json"]) == 0
    rows = {(row["chain"], row["question"]): row for row in json.loads(capsys.readouterr().out)["rows"]}
    assert "no such file" in rows["gone", "original"]["reason"]
    assert "no file or folder matches" in rows["none/*", "original"]["reason"]
    assert "is empty" in rows["runs/run1.csv", "original"]["reason"]
    assert "did you mean 'x'" in rows["runs/run3.csv", "typo"]["reason"]
    assert rows["runs/run3.csv", "narrow"]["log_bf"] == pytest.approx(math.log(2), abs=1e-3)
    assert main([*arguments, "--strict"]) == 1
    assert "6 failed" in capsys.readouterr().out


def test_only_what_changed_is_recomputed(folder, chain_writer):
    first = serial(folder)
    again = serial(folder)
    assert (first.n_resumed, again.n_resumed, again.rows) == (0, 4, first.rows)

    changed = folder / "runs" / "run2.csv"
    before, lines = changed.stat(), changed.read_text().splitlines(keepends=True)
    changed.write_text("".join([lines[0].replace("x,y", "y,x"), *lines[1:]]))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    third = serial(folder)
    assert third.n_resumed == 3
    assert {new["chain"] for new, old in zip(third.rows, first.rows, strict=True) if new != old} == {
        "runs/run2.csv"
    }

    chain_writer(folder / "runs" / "run10.csv", 10)
    assert (serial(folder).n_resumed, serial(folder, resume=False).n_resumed) == (4, 0)
    (folder / "light.yaml").write_text((folder / "light.yaml").read_text().replace("(-5, 5)", "(-4, 4)"))
    last = serial(folder)
    assert (last.n_resumed, last.rows[1]["log_bf"]) == (0, pytest.approx(math.log(2.5), abs=2e-3))


def test_files_that_a_question_names_start_at_the_batch_and_are_watched(folder):
    (folder / "shape.txt").write_text("-5 1\n5 1\n")
    text = (folder / "light.yaml").read_text()
    (folder / "light.yaml").write_text(text.replace("x ~ uniform(-5, 5)", 'x ~ tabulated("shape.txt")'))
    assert serial(folder).rows[1]["log_bf"] == pytest.approx(math.log(2), abs=1e-3)
    (folder / "shape.txt").write_text("-8 1\n8 1\n")
    assert serial(folder).rows[1]["log_bf"] == pytest.approx(math.log(1.25), abs=1e-3)


def test_a_pattern_gives_each_run_once_and_a_new_file_of_it_is_noticed(tmp_path):
    shutil.copytree(CHAINS / "bkp_uniform_r", tmp_path, dirs_exist_ok=True)
    (tmp_path / "bkp.yaml").write_text("chains: bkp*")
    (job,) = plan(tmp_path / "bkp.yaml", [], False)
    before = job.stamps()
    (tmp_path / "bkp2.1.txt").touch()
    (tmp_path / "bkp.yaml").write_text("chains: 'bkp*'")
    assert (job.name, job.stamps()) == ("bkp", before)
    (tmp_path / "bkp.5.txt").touch()
    assert job.stamps() != before


def test_a_cut_journal_costs_only_its_last_chain(folder):
    first = serial(folder)
    journal = folder / "table.csv.journal"
    (folder / "table.csv").unlink()
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1])[:-30])
    again = serial(folder)
    assert (again.n_resumed, again.rows, serial(folder).n_resumed) == (3, first.rows, 4)


def test_nothing_is_overwritten_unasked(folder):
    serial(folder)
    with (folder / "table.csv").open("a") as file:
        file.write("my own note\n")
    with pytest.raises(es.InputError, match="exists"):
        serial(folder)
    assert "my own note" in (folder / "table.csv").read_text()
    assert serial(folder, overwrite=True).n_resumed == 4
    (folder / "other.csv.journal").write_text("a diary")
    with pytest.raises(es.InputError, match="exists"):
        es.batch(folder / "light.yaml", folder / "other.csv", workers=0)
    for name in ("whole.csv", "batch.yaml", "runs/run0.csv"):
        with pytest.raises(es.InputError, match="inputs"):
            es.batch(folder / "batch.yaml", folder / name, workers=0, overwrite=True)


def test_a_table_among_the_chains_is_not_taken_for_one(folder):
    for _ in range(2):
        result = es.batch(folder / "light.yaml", folder / "runs" / "table.csv", workers=0)
    assert (result.n_chains, result.n_resumed) == (4, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chians: a", "did you mean 'chains'"),
        ("chains: a\nalternative: x ~ normal(0, 1)", "did you mean 'alternatives'"),
        (
            "chains:\n- {path: a, burnin: 0.3}",
            "entry 1 of chains: there is no key 'burnin'; did you mean 'burn_in'",
        ),
        ("chains: a\nprior: x ~ uniform(0, 1)\nprior: y ~ uniform(0, 1)", "line 3: repeats a key"),
        ("chains: a\nprior: [x ~ uniform(0, 1)]", "put each item in quotes"),
        ("chains: a\nallow_pickle: true", "cannot allow pickles"),
        ("chains: a\nseed: -1", "whole number"),
        ("chains: a\nsweeps: {s: {spec: x = h}}", "needs a 'spec' and a 'grid'"),
        ("chains: a\nsweeps: {s: {spec: x = h, grid: 'h=1:2'}}", "cannot read"),
        ("chains:\n- a\n- {path: a, seed: 1}", "give this one a 'name'"),
        ("chains:\n- [a]", "takes text"),
        ("chains: [", "not valid YAML"),
        ("", "names no chains"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(tmp_path, text, message):
    (tmp_path / "batch.yaml").write_text(text)
    with pytest.raises(es.InputError, match=message):
        serial(tmp_path, "batch.yaml")
    assert [path.name for path in tmp_path.iterdir()] == ["batch.yaml"]


def test_ways_of_writing_one_batch_give_one_job(tmp_path):
    texts = [
        "chains: a\nburn_in: 0.3\nalternatives: {n: 'x ~ normal(0, 1)'}\nsweeps: {s: {spec: x = h, grid: 'h=1,2'}}",
        "\ufeffChains:\r\n- path: a\r\n  Burn-In: 3e-1\r\nalternatives:\r\n- n: x ~ normal(0, 1)\r\n"
        "sweeps:\r\n- {name: s, spec: x = h, grid: {h: [1, 2]}}",
        "chains:\n- &a {path: a, burn_in: .3, null: }\n- {<<: *a}\nnull: x = 0\nalternatives: ['n: x ~ normal(0, 1)']\n"
        "sweeps: !!python/object:os.system {name: s, spec: x = h, grid: ['h=1,2']}",
    ]
    jobs = []
    for text in texts:
        (tmp_path / "batch.yaml").write_bytes(text.encode())
        jobs.append(plan(tmp_path / "batch.yaml", [], False))
    assert jobs[0] == jobs[1] == jobs[2]
    assert jobs[0][0].options == {"burn_in": 0.3}


KEYS = st.sampled_from(
    ["path", "name", "prior", "alternatives", "sweeps", "spec", "grid", "null", "seed", "x"]
)
VALUES = st.recursive(
    st.sampled_from(["", "a", "h=1,2", "x ~ normal(0, 1)", "1", "'", "~nobody/a", "a\0", None, 2]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(KEYS, VALUES)
def test_any_shape_of_file_gives_jobs_or_a_clear_error(key, value):
    try:
        jobs = plan({"chains": [{"path": "absent", key: value}]}, [], False)
    except es.InputError as error:
        assert "\n" not in str(error)
    else:
        assert len(jobs[0].key) == 64


@settings(derandomize=True, deadline=None)
@given(st.text(" \t\r\n=+-@,\"a1'", max_size=6), st.floats())
def test_csv_text_stays_text_and_numbers_stay_numbers(text, number):
    header, row = csv.reader(
        io.StringIO(csv_text(Table.of([{f"={text}": text, "n": np.float64(number)}])), newline="")
    )
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in (header[0], row[0]))
    assert row[0] in (text, f"'{text}")
    assert float(row[1]) == number if math.isfinite(number) else row[1] == ""


def test_a_null_chain_is_compared_with_and_watched(folder):
    def null(seed):
        y = np.random.default_rng(seed).standard_normal(1500)
        columns = np.column_stack([y, -0.5 * y**2 - np.log(2 * np.pi)])
        np.savetxt(folder / "null.csv", columns, delimiter=",", header="y,loglike", comments="")

    null(1)
    (folder / "pair.yaml").write_text(
        "chains: whole.csv\nnull: null.csv\nprior: x ~ uniform(-9, 9); y ~ uniform(-9, 9)"
    )
    (row,) = serial(folder, "pair.yaml").rows
    assert (
        abs(row["log_bf_vs_null"] - math.log(math.sqrt(2 * math.pi) / 18))
        < 4 * row["log_bf_vs_null_err"] + 1e-5
    )
    assert serial(folder, "pair.yaml").n_resumed == 1
    null(2)
    assert serial(folder, "pair.yaml").n_resumed == 0


def test_a_null_that_is_both_a_spec_and_a_run_beside_the_batch_is_never_guessed(folder, chain_writer):
    def null_of(text):
        (folder / "pair.yaml").write_text(f"chains: whole.csv\nnull: {text}")
        return plan(folder / "pair.yaml", [], False)[0].null

    assert null_of("x=0") == "x=0"
    (folder / "x=0").mkdir()
    chain_writer(folder / "x=0" / "run.csv", 1)
    with pytest.raises(es.InputError, match="is a spec, and also"):
        null_of("x=0")
    assert null_of("x=0;") == "x=0;"
    assert null_of("./x=0") == str(folder / "x=0")
    assert null_of("x=0/run") == str(folder / "x=0" / "run")
