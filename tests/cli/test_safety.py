"""No command loses a file, and whatever goes wrong outside it is one error."""

import builtins
import gzip
import json
import os
import pickle
import shlex
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import evidencesens as es
from evidencesens import __main__ as entry
from evidencesens.cli import main
from evidencesens.io import text

resource = pytest.importorskip("resource")

BOX = "a ~ uniform(0, 4); b ~ uniform(-6, 6)"
CHAIN = "rows.csv --prior box.txt"


def columns(rows=1000, chains=1):
    a, b = np.random.default_rng(3).normal([[2], [0]], [[0.3], [1]], (2, rows))
    return {"a": a, "b": b, "chain": np.arange(rows) * chains // rows}


def save(name, table):
    np.savetxt(
        name, np.column_stack(list(table.values())), delimiter=",", header=",".join(table), comments=""
    )


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("rows.csv", columns())
    Path("box.txt").write_text(BOX)
    Path("slope.csv").write_text("a,density\n0,1\n4,2\n")


@pytest.fixture
def refusal(capsys):
    """The one line that a command prints, which must also leave every file as it was."""

    def refuse(line):
        before = contents()
        assert main(shlex.split(line)) == 2
        assert contents() == before
        (error,) = capsys.readouterr().err.splitlines()
        return error

    return refuse


# Inputs


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("line", "used", "output"),
    [
        (f"import {CHAIN} -o out.h5", "box.txt", "out.h5"),
        ("import kept.h5 -o out.h5", "kept.h5", "out.h5"),
        ("import kept.h5 -o out.h5", "rows.csv", "out.h5"),
        ("""import rows.csv --prior 'a ~ tabulated("slope.csv")' -o out.h5""", "slope.csv", "out.h5"),
        (f"export {CHAIN} --to csv -o out.csv", "box.txt", "out.priors"),
        (f"export {CHAIN} --to getdist -o out", "rows.csv", "out_1.txt"),
        (
            f"""export {CHAIN} --alt 'a ~ tabulated("slope.csv")' --to store -o out.h5""",
            "slope.csv",
            "out.h5",
        ),
        (f"sweep {CHAIN} a~uniform(0,hi) --grid hi=3,4 --no-refine --plot out.svg", "box.txt", "out.svg"),
        (f"compare {CHAIN} --alt 'out: a = 9' --null kept.h5 --write-rerun .", "kept.h5", "out.py"),
        ("batch jobs.yaml -j 0 -o out.csv", "jobs.yaml", "out.csv"),
        ("batch jobs.yaml -j 0 -o out.csv", "rows.csv", "out.csv.journal"),
    ],
)
def test_an_input_is_not_replaced_under_another_name(refusal, link, line, used, output):
    es.import_("rows.csv", "kept.h5", prior=BOX)
    Path("jobs.yaml").write_text("chains: [rows.csv]\nprior: box.txt\n")
    link(used, output)
    assert "one of the inputs" in refusal(f"{line} --overwrite")


def test_a_file_that_was_only_searched_is_no_input():
    Path("rows.html").write_text("an old page")
    assert main(shlex.split("import rows --prior box.txt -o rows.html --overwrite")) == 0
    assert es.read("rows.html").samples.n_rows == 1000


def test_a_run_remembers_its_inputs_and_no_others(monkeypatch):
    run = es.read(es.read("rows.csv", prior="box.txt"), define="c = a + b")
    es.export(run, 'a ~ tabulated("slope.csv")')
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with pytest.raises(es.InputError, match="one of the inputs"):
        es.import_(pickle.loads(pickle.dumps(run)), "../box.txt", overwrite=True)
    es.import_(run, "../slope.csv", overwrite=True)


def test_a_result_does_not_write_over_its_own_inputs():
    compared = es.compare("rows.csv", 'a ~ tabulated("slope.csv")', prior="box.txt")
    before = contents()
    for result in (compared, compared[0], pickle.loads(pickle.dumps(compared))):
        for used in ("rows.csv", "box.txt", "slope.csv"):
            for write in (result.to_csv, result.to_latex):
                with pytest.raises(es.InputError, match="one of the inputs"):
                    write(used, overwrite=True)
    assert contents() == before
    es.info("rows.csv").to_csv("slope.csv", overwrite=True)


def test_a_chain_that_a_spec_names_is_kept_when_it_is_not_read_again():
    es.import_("rows.csv", "other.h5", prior=BOX)
    run = es.read(columns(900), prior=BOX)
    for _ in range(2):
        with pytest.raises(es.InputError, match="one of the inputs"):
            es.export(run, 'a ~ posterior("other.h5")', to="store", output="other.h5", overwrite=True)


def test_a_batch_watches_and_keeps_the_files_that_its_specs_name():
    jobs = {"chains": ["rows.csv"], "prior": 'a ~ tabulated("slope.csv"); b ~ uniform(-6, 6)'}
    assert [es.batch(jobs, "out.csv", workers=0).n_resumed for _ in range(2)] == [0, 1]
    Path("slope.csv").write_text("a,density\n0,1\n4,30\n")
    assert es.batch(jobs, "out.csv", workers=0).n_resumed == 0
    with pytest.raises(es.InputError, match="one of the inputs"):
        es.batch(jobs, "slope.csv", workers=0, overwrite=True)


# GetDist roots


def test_only_our_own_surplus_chains_are_removed_and_they_are_named(refusal, capsys):
    es.export(columns(chains=3), prior=BOX, to="getdist", output="out")
    line, ours = f"export {CHAIN} --to getdist -o out --overwrite", Path("out_3.txt").read_bytes()
    Path("out_3.txt").write_bytes(ours + b"# my remark\n")
    assert "out_3.txt would be read" in refusal(line)
    Path("out_3.txt").write_bytes(ours)
    for name in ("out_1999.txt", "out.txt", "out.2.txt.gz"):
        Path(name).write_bytes(gzip.compress(ours) if name.endswith(".gz") else ours)
        assert f"{name} would be read" in refusal(line)
        Path(name).unlink()
    assert main([*line.split(), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["removed"] == ["out_2.txt", "out_3.txt"]
    assert [path.name for path in Path().glob("out*.txt")] == ["out_1.txt"]


def test_an_export_does_not_join_a_montepython_run(refusal):
    Path("log.param").write_text("")
    assert "another run" in refusal(f"export {CHAIN} --to getdist -o 2020-02-02_10_ --overwrite")


@pytest.mark.parametrize(
    "outputs", [("getdist -o out", "csv -o out.csv"), ("csv -o out.csv", "getdist -o out")]
)
def test_two_exports_do_not_share_a_file_of_different_priors(refusal, outputs):
    first, second = (f"export {CHAIN} --overwrite --to {output}" for output in outputs)
    assert main(first.split()) == 0
    assert "is for the prior of" in refusal(f"{second} --alt a~uniform(1,3)")
    assert main(second.split()) == 0


def test_an_export_that_lacks_a_tail_is_worth_fewer_rows():
    """Draws of N(0, 1) that were cut at 2.4 lack 0.8% of it, which moves the 95% limit by 0.07."""
    draws = np.random.default_rng(0).normal(size=40_000)
    run = es.read({"a": draws[draws < 2.4]}, prior="a ~ uniform(-9, 2.4)")
    shift = 1.645 - np.quantile(run.samples.columns["a"], 0.95)
    errors = [2.11 / np.sqrt(es.export(run, spec).effective_rows) for spec in ("a ~ uniform(-9, 9)", None)]
    assert 4 * errors[1] < shift < 2 * errors[0] < 0.4


# Writes that fail


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("line", "size"),
    [
        *((f"import {CHAIN} -o old.h5 --overwrite", size) for size in (0, 500, 9000, 20_000)),
        (f"export {CHAIN} --to getdist -o out", 9000),
        (f"export {CHAIN} --to anesthetic -o out.csv", 9000),
        (f"compare {CHAIN} --alt a=9 --write-rerun new", 50),
        (f"report {CHAIN} --no-defaults --alt a<2 --quantity a --files new", 30_000),
        ("batch jobs.yaml -j 0 -o out.csv", 100),
    ],
)
def test_a_full_disk_is_one_error_and_changes_nothing(refusal, line, size):
    import matplotlib.font_manager  # noqa: F401  (it may write its cache)

    Path("old.h5").write_text("old")
    Path("jobs.yaml").write_text("chains: [rows.csv]\n")
    with room_for(size):
        error = refusal(line)
    assert "cannot write" in error and "too large" in error


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("words", ["--help >/dev/full", "--version >&-", "info rows.csv --json >/dev/full"])
def test_standard_output_that_cannot_be_written_is_one_error(words):
    line = f"{shlex.quote(sys.executable)} -m evidencesens {words}"
    done = subprocess.run(["sh", "-c", line], capture_output=True, text=True, check=False)
    (error,) = done.stderr.splitlines()
    assert done.returncode == 2 and "cannot write to standard output" in error


@pytest.mark.parametrize(
    "place", ["~nobody_at_all/out", "n" * 400, "rows.csv/out", "absent/deeper/out", "a\0b"]
)
@pytest.mark.parametrize(
    "line",
    [
        "import rows.csv -o {}",
        "export rows.csv --to getdist -o {}",
        "export rows.csv --to csv -o {}.csv",
        "compare rows.csv --alt a=9 --write-rerun {}",
        "sweep rows.csv a<hi --grid hi=3,4 --plot {}.pdf",
        "report rows.csv --files {}",
        "report rows.csv -o {}.html",
        "batch jobs.yaml -o {}",
    ],
)
def test_an_impossible_output_is_one_error(refusal, line, place):
    assert "cannot" in refusal(line.format(place))


def test_a_page_cannot_be_its_own_folder(refusal):
    assert "two of the outputs" in refusal("report rows.csv -o out.html --files ./out.html")


# Reads that would not end


@pytest.mark.parametrize(
    "line",
    [
        "info pipe",
        "info pipe --format table",
        "info rows.csv --prior pipe",
        f"compare {CHAIN} --null pipe",
        f"compare {CHAIN} --add ./pipe",
        f"""compare {CHAIN} --alt 'a ~ tabulated("pipe")'""",
        f"""compare {CHAIN} --alt 'a ~ posterior("pipe")'""",
        "models rows.csv pipe",
        "batch pipe -o out.csv",
        f"export {CHAIN} --to store -o pipe --overwrite",
    ],
)
def test_a_named_pipe_is_not_waited_on(refusal, line):
    os.mkfifo("pipe")
    assert "pipe" in refusal(line)


@pytest.mark.parametrize(("line", "n_files"), [(b"0 1\n", 1), (b"#\n", 1), (b"0 1\n", 30)])
def test_packed_files_are_refused_before_their_rows_are_kept(line, n_files):
    """Their text is within the limit, and only what it would become is not."""
    files = [Path(f"run_{i}.txt.gz") for i in range(n_files)]
    for file in files:
        file.write_bytes(gzip.compress(b"0 1\n" + line * (8_000_000 // n_files)))
    tracemalloc.start()
    try:
        with pytest.raises(es.InputError, match="unpacks to more"):
            text.read_table(*files)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


# Arguments and hints


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: es.read("rows.csv", temperature=[2]), "temperature"),
        (lambda: es.info("rows.csv", define=[None]), "define"),
        (lambda: es.evidence("rows.csv", names=4), "names"),
        (lambda: es.compare("rows.csv", "a < 2", prior=BOX, progress=7), "progress"),
        (lambda: es.compare("rows.csv", {"f": lambda a: "low"}, prior=BOX), "function"),
        (lambda: es.report("rows.csv", quantities=2.5), "quantities"),
        (lambda: es.plot_sweep("rows.csv"), "rows.csv"),
        (lambda: es.write_rerun("rows.csv", "a = 9", 4), "4"),
    ],
)
def test_an_unusable_argument_is_named(call, named):
    with pytest.raises(es.InputError, match=named):
        call()


def test_a_fault_of_our_own_is_not_blamed_on_the_arguments(monkeypatch):
    monkeypatch.setattr("evidencesens.reading.audited", None)
    with pytest.raises(TypeError):
        es.info("rows.csv", prior=BOX, burn_in=0, define=["c = a"])
    assert pickle.loads(pickle.dumps(es.info)) is es.info


@pytest.mark.parametrize("name", ["chi2 'of' $HOME and more!", "chi2" + " of many data" * 12])
def test_a_printed_hint_is_one_word_on_one_line(capsys, name):
    table = columns()
    save("odd.csv", {"a": table["a"], name: ((table["a"] - 2) / 0.3) ** 2})
    assert main(["info", "odd.csv"]) == 0
    line = next(line for line in capsys.readouterr().out.splitlines() if "--log-likelihood=" in line)
    hint = line[line.index("--log-likelihood=") :].partition(";")[0]
    word = subprocess.run(
        ["sh", "-c", f"printf %s {hint}"], capture_output=True, text=True, check=True
    ).stdout
    assert word == f"--log-likelihood=-0.5*`{name}`"
    assert main(["info", "odd.csv", word]) == 0


def test_ctrl_c_during_the_imports_is_quiet(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(builtins, "__import__", interrupted)
        status = entry.main()
    assert status == 130
