"""The command line names options as flags in all that it prints and writes, and Python names them as keywords."""

import html
import inspect
import io
import pickle
import re
import shlex
from dataclasses import fields

import numpy as np
import pytest
from ruamel.yaml import YAML

import evidencesens as es
from evidencesens.cli import commands, main
from evidencesens.io import ReadOptions

FUNCTIONS = [getattr(es, name) for name in es.__all__ if inspect.isfunction(getattr(es, name))]
KEYWORDS = {name for function in FUNCTIONS for name in inspect.signature(function).parameters}
KEYWORDS |= {item.name for item in fields(ReadOptions)}
KEYWORD = re.compile(rf"\b(?:{'|'.join(KEYWORDS)})=|to_dict\(\)")
FLAGS = {flag for command in commands.commands.values() for option in command.params for flag in option.opts}
FLAG = re.compile("|".join(rf"{flag}\b" for flag in FLAGS if flag.startswith("--")))

NARROW, FAMILY, GRID = "x ~ uniform(-5, 5)", "x ~ uniform(-h, h)", "h=4,5"
SCALE, SCALE_GRID = "x ~ normal(0, g)", "g=0.8,1.2"
BATCH = {
    "chains": ["bare.csv", "stuck.csv", {"path": "other.csv", "prior": "nofile"}],
    "alternatives": {"narrow": NARROW},
    "null": "x = 0",
    "sweeps": {"width": {"spec": FAMILY, "grid": GRID}},
}
# Each command on a chain that states no prior, and the same question from Python.
QUESTIONS = {
    "info bare.csv": lambda: es.info("bare.csv"),
    "evidence bare.csv": lambda: es.evidence("bare.csv"),
    f"compare bare.csv --alt '{NARROW}' --null 'x = 0'": lambda: es.compare("bare.csv", NARROW, null="x = 0"),
    f"sweep bare.csv '{FAMILY}' --grid {GRID}": lambda: es.sweep("bare.csv", FAMILY, GRID),
    f"hyper bare.csv '{SCALE}' --grid {SCALE_GRID}": lambda: es.hyper("bare.csv", SCALE, SCALE_GRID),
    "power bare.csv --alpha 2": lambda: es.power("bare.csv", alphas=[2]),
    "fisher bare.csv 'x ~ normal(0, 3)'": lambda: es.fisher("bare.csv", "x ~ normal(0, 3)"),
    "models bare.csv other.csv": lambda: es.models(["bare.csv", "other.csv"]),
    "models bare.csv other.csv --joint stuck.csv": lambda: es.tension(["bare.csv", "other.csv"], "stuck.csv"),
    f"export bare.csv --alt '{NARROW}' --to csv -o out/rows.csv": lambda: es.export("bare.csv", NARROW),
    "import bare.csv --fit -o out/run.h5 --overwrite": None,
    f"report bare.csv --alt '{NARROW}' --null 'x = 0' --sweep '{FAMILY}' --grid {GRID} --quantity x "
    "-o out/page.html --files out --overwrite": lambda: es.report(
        "bare.csv",
        NARROW,
        null="x = 0",
        sweeps=[(FAMILY, GRID)],
        quantities="x",
        output="out/page.html",
        files="out",
        overwrite=True,
    ),
    "batch batch.yaml -o out/table.csv -j 0": lambda: es.batch("batch.yaml", "out/table.csv", workers=0),
}
# The same for chains that disagree, and for requests that are refused.
QUESTIONS |= {
    "info stuck.csv --burn-in 0": lambda: es.info("stuck.csv", burn_in=0),
    "power stuck.csv --burn-in 0": lambda: es.power("stuck.csv", burn_in=0),
    "report stuck.csv --burn-in 0 -o out/page.html --overwrite": lambda: es.report(
        "stuck.csv", burn_in=0, output="out/page.html"
    ),
    "points bare.csv --null 'x = 0' --save-calls calls.jsonl -o other.csv": lambda: es.points(
        "bare.csv", null="x = 0", save_calls="calls.jsonl", output="other.csv"
    ),
    "compare bare.csv": lambda: es.compare("bare.csv"),
    "evidence bare.csv --prior nofile": lambda: es.evidence("bare.csv", prior="nofile"),
    "report bare.csv --files .": lambda: es.report("bare.csv", files="."),
    "import bare.csv -o other.csv": lambda: es.import_("bare.csv", "other.csv"),
    "batch pickles.yaml -o out/table.csv": lambda: es.batch("pickles.yaml"),
}


def safe_yaml(data):
    """The safe dumper refuses any type that is not built in, such as a Message."""
    text = io.StringIO()
    YAML(typ="safe", pure=True).dump(data, text)
    return text.getvalue()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name in ("bare", "other"):
        g = rng.uniform(0.5, 2, 1000)
        x = rng.normal(0, g)
        np.savetxt(
            f"{name}.csv",
            np.c_[x, g, -0.5 * (x / g) ** 2 - np.log(g)],
            delimiter=",",
            header="x,g,loglike",
            comments="",
        )
    chain = np.repeat(np.arange(4), 250)
    np.savetxt("stuck.csv", np.c_[rng.normal(5 * chain), chain], delimiter=",", header="x,chain", comments="")
    (tmp_path / "batch.yaml").write_text(safe_yaml(BATCH))
    (tmp_path / "pickles.yaml").write_text("chains: bare.csv\nallow_pickle: true")
    (tmp_path / "out").mkdir()
    return tmp_path


def written(folder):
    """The text of the page, the tables and the JSON, without markup."""
    texts = []
    for path in (folder / "out").iterdir():
        if path.suffix == ".html":
            texts.append(html.unescape(re.sub(r"<[^>]*>", " ", path.read_text(encoding="utf-8"))))
        elif path.suffix in (".tex", ".csv", ".json"):
            texts.append(path.read_text(encoding="utf-8").replace("-{}-", "--").replace(r"\_", "_"))
    return texts


def test_every_command_is_asked():
    assert {line.split()[0] for line in QUESTIONS} == set(commands.commands) - {"example"}


@pytest.mark.parametrize("line", QUESTIONS, ids=lambda line: line[:40])
def test_the_command_line_names_flags(line, folder, capsys):
    for form in ([], ["--json"]):
        main([*shlex.split(line), *form])
        printed = "".join(capsys.readouterr())
        assert FLAG.search(printed), "the input brought no advice, so it tests nothing"
        assert not [found for text in (printed, *written(folder)) for found in KEYWORD.findall(text)]


@pytest.mark.parametrize("line", [line for line in QUESTIONS if QUESTIONS[line]], ids=lambda line: line[:40])
def test_python_names_keywords_in_plain_strings(line, folder):
    try:
        result = QUESTIONS[line]()
    except es.InputError as error:
        texts = [str(error)]
    else:
        assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
        texts = [safe_yaml([result.to_dict(), result.records()]), result.to_csv(), result._repr_html_()]
        assert {type(text) for text in (*texts, result.to_latex())} == {str}
    assert KEYWORD.search(texts[0]), "the input brought no advice, so it tests nothing"
    assert not [found for text in (*texts, *written(folder)) for found in FLAG.findall(text)]


def test_a_batch_that_the_other_interface_began_is_resumed_in_ones_own_wording(folder):
    assert es.batch("batch.yaml", "out/table.csv", workers=0).n_resumed == 0
    assert main(["batch", "batch.yaml", "-o", "out/table.csv", "-j", "0"]) == 0
    (table,) = written(folder)
    assert "--prior" in table and not KEYWORD.search(table)
    assert es.batch("batch.yaml", "out/table.csv", workers=0).n_resumed == 2
    (table,) = written(folder)
    assert "prior=" in table and not FLAG.search(table)
