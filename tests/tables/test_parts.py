"""The table model: what a cell is decides how it is set, and its text never does."""

import re

from evidencesens.messages import for_command_line, option
from evidencesens.tables.abridging import shortener
from evidencesens.tables.as_html import notebook_html
from evidencesens.tables.numerals import WITHHELD, log_number
from evidencesens.tables.parts import Label, Listing, Table, cell_text
from tests.conftest import ROOT


def test_only_a_number_is_set_as_one_in_html():
    html = notebook_html([Table(["a", "b", "c", "d"], [[log_number(-1.5, 0.3), "-1.5", WITHHELD, None]])])
    cells = re.sub("</?span[^>]*>", "", html)
    assert '<td class="number">\u22121.5 ± 0.3</td><td>-1.5</td><td>withheld</td><td></td>' in cells


def test_shortening_names_keeps_both_wordings_for_the_output_to_choose():
    advice = "give " + option("prior", "a--w < 0")
    short = shortener(["a--w"])
    table = Table([Label(advice)], [[advice], [Label(advice)]]).with_text(short)
    assert table.rows[0][0] == 'give prior="w < 0"'
    table, listing = table.with_text(for_command_line), Listing([("", advice)]).with_text(short)
    texts = [*table.headers, *table.column(0), listing.with_text(for_command_line).lines[0][1]]
    assert set(map(cell_text, texts)) == {'give --prior "w < 0"'}


def test_one_module_knows_richs_tables():
    files = (ROOT / "evidencesens").rglob("*.py")
    assert [file.name for file in files if re.search(r"rich\.table", file.read_text())] == ["as_terminal.py"]
