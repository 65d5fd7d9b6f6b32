"""Tests of parsing tables that are drawn with bars and dashes."""

import pytest

from hwlease import DriverError
from hwlease.toolkit import blocks, cells, cells_by_heading, is_border, row_blocks


@pytest.mark.parametrize("line", ["+----+----+", " +====+ ", "|====+====|", "--------"])
def test_borders(line):
    assert is_border(line)


@pytest.mark.parametrize("line", ["", "| - |", "|     |", "--- done ---"])
def test_rows_and_prose_are_no_borders(line):
    assert not is_border(line)


def test_empty_cells_are_kept():
    assert cells("|   | a   b |\t7 | \r") == ["", "a b", "7"]


def test_blocks_lie_between_borders():
    text = "hello\r\n+---+\r\n| a |\r\n\r\n| b | \r\n+===+\r\n+---+\r\n| c |\r\n-----\r\nbye\r\n"
    assert blocks(text) == ([["hello"], ["| a |", "| b |"], ["| c |"]], ["bye"])


def test_a_border_that_is_cut_off_does_not_end_a_block():
    assert blocks("+-----+\n| a |\n+----") == ([], ["| a |", "+----"])


def test_row_blocks_leave_out_warnings():
    text = "warning\n+-------+\n| a | b |\n|===+===|\nwarning\n| 1 | 2 |\n+---+---+\nbye"
    assert row_blocks(text) == [["| a | b |"], ["| 1 | 2 |"]]


@pytest.mark.parametrize("end", ["", "+---", "+---+", "|---+---|", "+===+===+"])
def test_a_table_without_its_whole_bottom_border_is_cut_off(end):
    with pytest.raises(DriverError, match="cut off"):
        row_blocks(f"+-------+\n| a | b |\n{end}")


def test_a_device_takes_as_many_rows_as_the_header():
    header, rows = ["| a | b |", "| c |"], ["| 1 | 2 |", "| 3 |", "| 4 | 5 |", "| 6 |"]
    assert cells_by_heading(header, rows) == [{"a": "1", "b": "2", "c": "3"}, {"a": "4", "b": "5", "c": "6"}]
    with pytest.raises(DriverError, match="does not fit its header"):
        cells_by_heading(header, rows[:3])
