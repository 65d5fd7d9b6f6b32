"""Tests of parsing tables that are drawn with bars and dashes."""

import pytest

from hwlease.toolkit import blocks, cells, is_border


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
