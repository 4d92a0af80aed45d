"""The table model: what a cell is decides how it is set, and its text never does."""

import re

from evidencesens.messages import for_command_line, option
from evidencesens.tables.abridging import shortener
from evidencesens.tables.as_html import notebook_html
from evidencesens.tables.numerals import WITHHELD, log_number
from evidencesens.tables.parts import Label, Listing, Remarks, Table, cell_text
from tests.conftest import ROOT

LONG = "the rows do not reach this prior; nothing is known past their edge"


def test_only_a_number_is_set_as_one_in_html():
    html = notebook_html(Table(["a", "b", "c", "d"], [[log_number(-1.5, 0.3), "-1.5", WITHHELD, None]]), [])
    assert '<td class="number">\u22121.5 ± 0.3</td><td>-1.5</td><td>withheld</td><td></td>' in html


def test_a_long_clause_that_is_repeated_becomes_one_whole_note():
    rows = [[Remarks([LONG, "short"])] for _ in range(3)]
    table = Table(["why"], rows).with_notes()
    assert (cell_text(table.rows[0][0]), table.notes) == ("note 1; short", [f"Note 1: {LONG}."])
    assert not Table(["why"], rows[:2]).with_notes().notes


def test_shortening_names_keeps_both_wordings_for_the_output_to_choose():
    advice = "give " + option("prior", "a--w < 0")
    short = shortener(["a--w"])
    table = Table([Label(advice)], [[advice], [Remarks([advice])]]).with_text(short)
    assert table.rows[0][0] == 'give prior="w < 0"'
    table, listing = table.with_text(for_command_line), Listing([("", advice)]).with_text(short)
    texts = [*table.headers, *table.column(0), listing.with_text(for_command_line).lines[0][1]]
    assert set(map(cell_text, texts)) == {'give --prior "w < 0"'}


def test_one_module_knows_richs_tables():
    files = (ROOT / "evidencesens").rglob("*.py")
    assert [file.name for file in files if re.search(r"rich\.table", file.read_text())] == ["as_terminal.py"]
