"""Tables shorten commands to the terminal's width, and jobs that differ still look different."""

import itertools
import random
import sys

import pytest
from rich.cells import cell_len

from hwlease.cli.views.shortening import cut_middle, shorten_all
from hwlease.engine.pool import Hardware, Service, make_request


def test_a_cut_keeps_both_ends_and_more_of_the_last():
    assert cut_middle("python train.py --data /data/imagenet --seed 12", 25) == "python t…agenet --seed 12"
    assert cut_middle("python train.py", 15) == "python train.py"


def test_a_cut_of_wide_characters_fills_its_width():
    assert cut_middle("模型训练任务一二三四", 16) == "模型…务一二三四"


def test_a_cut_fits_whatever_the_characters():
    rng = random.Random(1)
    for _ in range(500):
        text = "".join(rng.choices(["a", " ", "模", "e\u0301", "🙂", "❤\ufe0f"], k=rng.randrange(40)))
        short = cut_middle(text, width := rng.randrange(1, 30))
        assert cell_len(short) <= width and "…\u0301" not in short


def test_the_words_that_differ_are_kept_even_in_the_middle():
    texts = [f"python train.py --model large --lr {lr} --data /data/imagenet/train" for lr in (0.1, 0.01)]
    assert list(shorten_all(texts, 28).values()) == [
        "python train.py…--lr 0.1…",
        "python train.py…--lr 0.01…",
    ]


def test_the_program_is_kept_if_the_end_shows_the_value_that_differs():
    texts = [f"python train.py --seed {n} --out /scratch/me/experiments/resnet/run-{n}" for n in (12, 13)]
    assert list(shorten_all(texts, 40).values()) == [cut_middle(text, 40) for text in texts]


def test_a_value_that_differs_is_not_cut_in_two():
    texts = [f"python train.py --data /data/imagenet/train --seed {n} --out /results/final" for n in (11, 12)]
    assert cut_middle(texts[1], 33).endswith("…2 --out /results/final")
    assert list(shorten_all(texts, 33).values()) == [
        "python train.py --data…--seed 11…",
        "python train.py --data…--seed 12…",
    ]


@pytest.mark.parametrize("width", [12, 20, 45])
@pytest.mark.parametrize(
    "template",
    [
        "python train.py --data /data/imagenet/train --lr {} --seed {}",
        "python train.py --lr {} --model 大きな模型 --seed {} --data /data/imagenet/train/and/validation",
        "python train.py --config /home/ada/experiments/{}/{}/settings/of/the/large/model/config.yaml",
    ],
)
def test_a_sweeps_jobs_stay_different(template, width):
    texts = [template.format(*values) for values in itertools.product(("0.1", "0.01"), (1, 2, 10))]
    short = set(shorten_all(texts, width).values())
    assert len(short) == len(texts) and max(map(cell_len, short)) <= width


@pytest.fixture
def sweep(command):
    """Two leases with one name, whose commands differ only at the end."""
    words = ["python", "train.py", "--data", "/データ/imagenet" * 8, "--seed"]
    leases = [
        Service(Hardware(), command=[*words, seed]).acquire(make_request(name="sweep"), 0) for seed in "12"
    ]
    yield
    for lease in leases:
        lease.release()


@pytest.mark.parametrize("name", ["status", "ls"])
@pytest.mark.parametrize("width", [80, 140])
def test_a_table_fills_the_terminal(command, sweep, monkeypatch, name, width):
    monkeypatch.setenv("COLUMNS", str(width))
    rows = [row for row in command(name).out.splitlines() if "sweep: " in row]
    assert sorted(row.partition("--seed ")[2][0] for row in rows) == ["1", "2"]
    assert all(width - 2 <= cell_len(row) <= width for row in rows)


@pytest.mark.parametrize("columns", ["", "0"])
def test_a_pipe_gets_whole_commands(command, sweep, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    assert not sys.stdout.isatty()
    assert "/データ/imagenet" * 8 + " --seed 2" in command("status").out
