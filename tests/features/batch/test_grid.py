"""Expanding `--grid` into commands, and refusing mistakes in it."""

import os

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


def test_every_value_may_begin_with_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    assert commands(["a=~/x,~/y,~key"], "{a}") == [("/home/ada/x",), ("/home/ada/y",), ("~key",)]


def test_braces_that_only_resemble_a_format_are_left_alone():
    others = ("opt={lr:0.1}", "${lr:01}", "{loss:.2f}")
    assert commands(["lr=1"], "{lr}", *others) == [("1", *others)]


def test_a_python_programs_own_formats_are_left_alone():
    assert commands(["s=3"], 's={s}; print(f"{s:.2f}")') == [('s=3; print(f"{s:.2f}")',)]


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
        (['prompt="cat,dog",bird'], "{prompt}", r"comma inside brackets or quotes.*\\,"),
        (["flag=,--amp"], "{flag}", "flag='',--amp"),
        (["lr=1,"], "{lr}", "empty value"),
        (["prompt=a cat, sitting"], "{prompt}", "space after a comma"),
        (["size=大\uff0c小"], "{size}", "plain comma"),
        (["seed=1\n2\n3"], "{seed}", "plain comma"),
        (["config=a.yaml\nb.yaml"], "{config}", "plain comma"),
        (["lr=1"], "{lr}/{job:03d}", "takes no format"),
        (["lr=1"], "{lr}/{lr:.0e}", "takes no format"),
        (["lr=0.1;1e-3"], "{lr}", "plain comma"),
        (["lr=1\uff0c"], "{lr}", "empty value"),
        (["a=1"], "--{a}=/dev/stdin", "no stdin"),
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


@pytest.mark.parametrize(
    "axis",
    [
        "lr=1\uff0c2",
        "lr=1\u30012",
        "lr=1 ,2",
        "lr=1, 2",
        " lr = 1,2 ",
        "lr=1,2\r",
        "lr\uff1d1\uff0c\u30002\xa0",
    ],
)
def test_a_list_as_people_type_it(axis):
    assert commands([axis], "{lr}") == [("1",), ("2",)]


def test_punctuation_and_escaped_spaces_stay_in_a_value():
    assert commands(["a=你好\uff0c世界,\\ b\\  ,\\ "], "{a}") == [("你好\uff0c世界",), (" b ",), (" ",)]


@pytest.mark.parametrize(
    ("axis", "command"),
    [
        ("a=-1,0", ["env", "CUDA_VISIBLE_DEVICES={a}", "train"]),
        ("a=A=1,MACA_VISIBLE_DEVICES=1", ["env", "{a}", "train"]),
        ("a=1,2", ["sh", "-c", "export HIP_VISIBLE_DEVICES=0; train {a}"]),
    ],
)
def test_fixed_devices_are_refused(axis, command):
    with pytest.raises(UsageError, match="overrides the lease"):
        Grid([axis], command)


def test_a_descriptor_that_only_the_batch_has_is_refused():
    with open(os.devnull) as file:
        path = f"/dev/fd/{file.fileno()}"
        assert commands(["a=1"], "{a}", path) == [("1", path)]
        os.set_inheritable(file.fileno(), True)
        with pytest.raises(UsageError, match="open only in this process"):
            Grid(["a=1"], ["{a}", f"--config={path}"])
