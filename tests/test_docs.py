"""Every example in the manual and the docstrings runs, and prints what it is shown to print.

In the manual, the lines after a `$` command are its output, and so is a `text` block straight after a `python` block
that prints. Each line shown must be printed, in that order, but others may lie between them. `...` stands for any text,
and a number may be shown rounded. `$CHAIN` is the chain that comes with the package.
"""

import doctest
import inspect
import re
import runpy
import shlex

import pytest

import evidencesens as es
from evidencesens import limits
from evidencesens.cli import main
from tests.conftest import ROOT

BLOCK = re.compile(
    r"^ *```(python|console)\n(.*?)^ *```\n(?:\n *```text\n(.*?)^ *```)?", re.DOTALL | re.MULTILINE
)
NUMBER = re.compile(r"([-+]?\d+\.\d+)")
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]
FUNCTIONS = [name for name in es.__all__ if inspect.isfunction(getattr(es, name))]


def shows(shown, printed):
    """Whether a printed line is the one shown. Processors differ in the last digit of a flow's numbers."""
    pieces = NUMBER.split(" ".join(shown.split()))
    pattern = NUMBER.pattern.join(re.escape(text).replace(r"\.\.\.", ".*?") for text in pieces[::2])
    found = re.fullmatch(pattern, " ".join(printed.split()))
    return found is not None and all(
        abs(float(ours) - float(theirs)) < 3.5 * 10.0 ** -len(theirs.partition(".")[2])
        for ours, theirs in zip(found.groups(), pieces[1::2], strict=True)
    )


def missing(shown, printed):
    """The lines that are shown and were not printed."""
    remaining = iter(printed.splitlines())
    wanted = [line for line in shown.splitlines() if line.strip(" .─")]
    return [line for line in wanted if not any(shows(line, other) for other in remaining)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_the_manual_shows(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "chains").symlink_to(ROOT / "chains")
    monkeypatch.chdir(tmp_path)
    namespace = {}

    def check(example, shown):
        printed = capsys.readouterr().out
        assert shown.strip() or not printed, f"the manual shows none of this output:\n{example}\n{printed}"
        assert not missing(shown, printed), f"{example}\n{printed}"

    for language, text, output in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
            check(text, output)
            continue
        for example in re.split(r"^ *\$ evidencesens ", text.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
            command, _, shown = example.partition("\n")
            words = shlex.split(command, comments=True)
            arguments = [str(es.example_chain()) if word == "$CHAIN" else word for word in words]
            assert main(arguments) == 0, (command, capsys.readouterr().err)
            check(command, shown)


def test_every_figure_of_the_manual_has_its_command():
    commands = runpy.run_path(ROOT / "docs" / "figures.py")["commands"]
    for page in (path.read_text() for path in ROOT.glob("docs/*.md")):
        drawn = set(re.findall(r"\(figures/([^)]+)\)", page))
        assert drawn == set(commands(page))
        assert len(drawn) == page.count("![")


def test_a_wrong_or_withheld_number_is_noticed():
    shown = "log   marginal  -23.3736 ± 0.0011 ...\n"
    assert not missing(shown, "header\nlog marginal -23.3738 ± 0.0011 +0.9774\n")
    assert missing(shown, "log marginal -23.3836 ± 0.0011 +0.9774\n")
    assert missing(shown, "log refit withheld withheld\n")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_documents_itself_with_an_example_that_holds(name, tmp_path, monkeypatch):
    function = getattr(es, name)
    text = inspect.getdoc(function)
    for parameter in inspect.signature(function).parameters:
        assert re.search(rf"^(\w+, )*\**{parameter}\b", text, re.MULTILINE), f"{parameter} is not described"
    assert "Returns\n---" in text
    assert f"::: evidencesens.{name}\n" in (ROOT / "docs" / "api.md").read_text()
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"es": es}, name, None, None)
    assert any(step.want for step in example.examples)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0


def test_the_manuals_table_of_limits_is_current_and_every_limit_is_used():
    assert (ROOT / "docs" / "limits.md").read_text() == runpy.run_path(ROOT / "docs" / "make_limits.py")[
        "page"
    ]()
    source = "".join(file.read_text() for file in (ROOT / "evidencesens").rglob("*.py"))
    assert {name for name in vars(limits) if name.isupper()} == set(
        re.findall(r"\blimits\.([A-Z][A-Z_\d]+)\b", source)
    )
