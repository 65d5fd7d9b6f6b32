"""Expanding `--grid` into commands, and refusing mistakes in it."""

import pytest

from hwlease import UsageError
from hwlease.features.batch.grid import Grid


def commands(axes, *template):
    return [command for command, _ in Grid(axes, template)]


def test_the_last_axis_changes_fastest():
    assert commands(["lr=1e-3,1e-4", "seed=1,2"], "--lr={lr}", "{seed}/{seed}") == [
        ("--lr=1e-3", "1/1"),
        ("--lr=1e-3", "2/2"),
        ("--lr=1e-4", "1/1"),
        ("--lr=1e-4", "2/2"),
    ]


def test_values_are_text_and_are_not_filled_in_again():
    assert commands([r"a={b},\1 x=$(y),64\,64", "b=0"], "{a}", "{b}") == [
        ("{b}", "0"),
        (r"\1 x=$(y)", "0"),
        ("64,64", "0"),
    ]


def test_brackets_with_escaped_commas_are_one_value():
    assert commands([r"l=[1\,2],(0\,1]"], "{l}") == [("[1,2]",), ("(0,1]",)]


def test_an_empty_value_leaves_no_empty_argument():
    assert commands(["flag='',--amp"], "a{flag}", "{flag}", "") == [("a", ""), ("a--amp", "--amp", "")]


def test_other_braces_are_left_alone():
    others = ("{}", "{0}", "${HOME}", "{a,b}", "{a..z}", "{print $1}", "{x.y}", "{", "}}", '{"a":{"b":1}}')
    assert commands(["model.lr=1"], *others, '{"lr":{model.lr}}', "{{x}}") == [(*others, '{"lr":1}', "{x}")]


@pytest.mark.parametrize(
    ("axes", "word", "cause"),
    [
        (["lr=1"], "{lr}{sede}", "has {sede}, but the grid has only lr"),
        (["lr=1", "seed=1"], "{lr}", "seed is not used"),
        (["lr=1"], "${lr}", "lr is not used"),
        (["lr=1", "lr=2"], "{lr}", "twice"),
        (["lr"], "{lr}", "not a name and its values"),
        (["=1"], "{}", "not a name and its values"),
        (["model.lr=1"], "{model.lr}{model.rl}", "has {model.rl}, but"),
        (["model.lr=1"], "{model.lr}{modle.lr}", "has {modle.lr}, but"),
        (["l=[1,2],[3,4]"], "{l}", r"comma inside brackets.*\\,"),
        (["flag=,--amp"], "{flag}", "flag='',--amp"),
        (["lr=1,"], "{lr}", "empty value"),
        (["lr=1, 2"], "{lr}", "space after a comma"),
    ],
)
def test_mistakes_are_named(axes, word, cause):
    with pytest.raises(UsageError, match=cause):
        Grid(axes, [word])


def test_a_million_jobs_are_taken_and_more_are_refused_unexpanded():
    def grid(names):
        return Grid([f"{name}=0,1,2,3,4,5,6,7,8,9" for name in names], [f"{{{name}}}" for name in names])

    assert len(grid("abcdef")) == 1_000_000
    with pytest.raises(UsageError, match="more than the 1,000,000 jobs"):
        grid("abcdefghijklmnopqrstuvwxyz")
