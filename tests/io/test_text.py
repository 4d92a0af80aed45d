"""The text parser, on files as samplers and people leave them."""

import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidencesens.errors import ReadError
from evidencesens.io import files
from evidencesens.io.text import read_head, read_table

CLEAN = "# a b c\n1.5 -2.25 3.0e-101\n4.5 5.25 6.0e-101\n7.5 8.25 9.0e-101\n"
VALUES = [[1.5, 4.5, 7.5], [-2.25, 5.25, 8.25], [3e-101, 6e-101, 9e-101]]
BARE = CLEAN.removeprefix("# ")
FORMS = {
    "clean": CLEAN,
    "bare header": BARE,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "blank lines": CLEAN.replace("\n", "\n \n\n"),
    "title": "Run 3 of the chain\n\n" + BARE,
    "title as wide as the table": "my first chain\n" + BARE,
    "comment below the header": BARE.replace("c\n", "c\n# made last week\n"),
    "units row": BARE.replace("c\n", "c\n[eV] - [K]\n"),
    "repeated header": BARE.replace("4.5", "a b c\n4.5"),
    "commas": BARE.replace(" ", ","),
    "commas and spaces": BARE.replace(" ", ", "),
    "commas below a spaced header": "# a b c\n" + BARE.partition("\n")[2].replace(" ", ","),
    "trailing commas": BARE.replace(" ", ",").replace("\n", ",\n") + ",,,\n",
    "quoted": '"' + BARE.replace(" ", '","').replace("\n", '"\n"')[:-1],
    "semicolons": BARE.replace(" ", ";"),
    "decimal commas": BARE.replace(" ", ";").replace(".", ","),
    "tabs and decimal commas": BARE.replace(" ", "\t").replace(".", ","),
    "tabs and spaces": CLEAN.replace("25 ", "25\t"),
    "fortran D": CLEAN.replace("e-", "D-"),
    "fortran without E": CLEAN.replace("e-", "-"),
    "plus signs": CLEAN.replace(" 5.", " +5."),
    "no final newline": CLEAN[:-1],
}


def table_of(folder, content, name="run.txt"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(folder / name)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(tmp_path, form):
    table = table_of(tmp_path, FORMS[form])
    assert np.array(table.columns).tolist() == VALUES
    assert table.head.header() == ["a", "b", "c"]
    assert all(column.flags.c_contiguous for column in table.columns)


@pytest.mark.parametrize("cut", range(2, len("7.5 8.25 9.0e-101") + 1))
def test_a_cut_last_line_is_left_out_even_where_it_parses(tmp_path, cut):
    table = table_of(tmp_path, CLEAN[:-cut])
    assert np.array(table.columns).tolist() == [column[:2] for column in VALUES]
    assert "cut short" in table.notes[0]


@pytest.mark.parametrize(
    "damage",
    ["1 2", "1 2 3 4", "1 x 3", "1 2 3\0\0", "1 2\n3 4 5 6", "1 2 ****", "#DIV/0! 2 3", "1,234 2.5 3"],
)
@pytest.mark.parametrize("line", [3, 9000])
def test_a_damaged_row_is_reported_with_file_and_line(tmp_path, monkeypatch, damage, line):
    monkeypatch.setattr(files, "BLOCK", 4096)
    lines = ["# a b c", *["1.25 2.25 3.25"] * 10_000]
    lines[line - 1] = damage
    with pytest.raises(ReadError, match=rf"run.txt(, line {line}:|: is binary)"):
        table_of(tmp_path, "\n".join(lines) + "\n")


@pytest.mark.parametrize("row", ["1,,2,3", "1 2,,3", "1,,3"])
def test_an_empty_cell_does_not_shift_the_others(tmp_path, row):
    with pytest.raises(ReadError, match="line 3"):
        table_of(tmp_path, f"a,b,c\n1,2,3\n{row}\n4,5,6\n")


@pytest.mark.parametrize("first", ["1.5 x 3.5", "1.5 2.5", "1.5 2.5 3.5 4.5"])
def test_a_damaged_first_row_is_not_taken_for_a_title(tmp_path, first):
    with pytest.raises(ReadError, match=r"line [12]"):
        table_of(tmp_path, f"{first}\n1.5 2.5 3.5\n1.5 2.5 3.5\n")


def test_a_spreadsheets_error_in_the_first_of_two_columns_is_no_title(tmp_path):
    with pytest.raises(ReadError, match="line 2: '#DIV/0!'"):
        table_of(tmp_path, "x,y\n#DIV/0!,1.5\n1.5,2.5\n")


def test_files_are_joined_with_their_comments_placed(tmp_path):
    for name, content in {"1": "#h\n1 2\n# note\n3 4\n", "2": "", "3": "#h\n5 6\n", "4": "#h\n7"}.items():
        (tmp_path / name).write_text(content)
    table = read_table(*sorted(tmp_path.iterdir()))
    assert table.columns[1].tolist() == [2, 4, 6]
    assert table.chain.tolist() == [0, 0, 1]
    assert table.comments == ((0, 0, "h"), (0, 1, " note"), (1, 0, "h"))
    assert len(table.notes) == 2


def test_a_gzipped_file_grows_past_its_estimate(tmp_path):
    rows = "".join(f"{i} 1\n" for i in range(100_000))
    table = table_of(tmp_path, gzip.compress(rows.encode()), "run.txt.gz")
    np.testing.assert_array_equal(table.columns[0], np.arange(100_000))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.txt", lambda: "1 " * 20_001 + "\n", "the limit is 20,000"),
        ("run.txt", lambda: "1" * 3_000_000, "line longer than"),
        ("run.txt", lambda: "#\n" * 100_001, "first 100,000 lines"),
        ("run.txt", lambda: CLEAN.encode("utf-16"), "UTF-16"),
        ("run.txt", lambda: "# a b\n", "no rows"),
        ("run.txt.gz", lambda: CLEAN, "cannot be read"),
        ("run.txt.gz", lambda: gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
    ],
)
def test_limits_and_bad_files_are_refused(tmp_path, name, content, message):
    with pytest.raises(ReadError, match=message):
        table_of(tmp_path, content(), name)


def test_a_file_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    with pytest.raises(ReadError, match="unpacks to more"):
        table_of(tmp_path, gzip.compress(b"1.5 2.5\n" * 2**18), "run.txt.gz")


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    rows=st.lists(st.lists(st.floats(allow_nan=False), min_size=3, max_size=3), min_size=1, max_size=8),
    separator=st.sampled_from([" ", "   ", "\t", ",", ";", ", "]),
    comment=st.sampled_from(["", "# forces the careful path\n"]),
)
def test_numbers_come_back_exactly(tmp_path_factory, rows, separator, comment):
    content = "".join(separator.join(map(repr, row)) + "\n" for row in rows) + comment
    assert np.array(table_of(tmp_path_factory.getbasetemp(), content).columns).T.tolist() == rows


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text('0123456789.eE+-dD ,;\t\r\n#"|nai\ufeff\x0b', max_size=60))
def test_any_text_gives_a_table_or_a_read_error(tmp_path_factory, content):
    folder = tmp_path_factory.getbasetemp()
    try:
        table = table_of(folder, content)
    except ReadError as error:
        assert "\n" not in str(error)
    else:
        assert len(table.columns) == len(read_head(folder / "run.txt").first_row)
        assert {len(column) for column in table.columns} == {sum(table.lengths)}
