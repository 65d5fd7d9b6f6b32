"""Shared code for benchmarks, which time two things alternately in one run and report the ratio."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent

Trial = Callable[[], float]
"""A function that does the work once and returns the seconds that it took."""


class Row(NamedTuple):
    """One result: what was measured (`work`), what it was compared with (`beside`), and the figure."""

    work: str
    beside: str
    value: float | None
    """The figure, which should not exceed `target`, or None if it could not be measured."""
    target: float | None
    unit: str = "x"
    detail: str = ""

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.work} | {self.beside} | not measured: {self.detail}"
        verdict = ""
        if self.target is not None:
            verdict = f" ({'meets' if self.value <= self.target else 'MISSES'} {self.target:g})"
        return f"{self.work} | {self.beside} | {self.value:.3g} {self.unit}{verdict} | {self.detail}"


def compare(
    work: str,
    ours: Trial,
    beside: str,
    theirs: Trial,
    *,
    target: float | None,
    rounds: int,
    best: bool = False,
) -> Row:
    """Time both trials alternately, and return the median ratio of ours to theirs.

    With `best`, return the ratio of the fastest runs instead, which varies less for whole commands.
    """
    ours(), theirs()  # Warm the caches.
    pairs = [(ours(), theirs()) for _ in range(rounds)]
    ratios = sorted(a / b for a, b in pairs)
    pick = min if best else statistics.median
    our_s, their_s = pick([a for a, _ in pairs]), pick([b for _, b in pairs])
    median = statistics.median(ratios)
    detail = (
        f"{'best' if best else 'median'} {our_s * 1000:.4g} ms against {their_s * 1000:.4g} ms; median ratio "
        f"{median:.3g}, quartiles {ratios[rounds // 4]:.3g}-{ratios[rounds * 3 // 4]:.3g}, {rounds} rounds"
    )
    return Row(work, beside, our_s / their_s if best else median, target, detail=detail)


def timed(action: Callable[[], object], repeat: int = 1) -> Trial:
    """Return a trial that calls `action` `repeat` times and gives the mean time of a call."""

    def trial() -> float:
        began = time.perf_counter()
        for _ in range(repeat):
            action()
        return (time.perf_counter() - began) / repeat

    return trial


def command(argv: Sequence[object], env: Mapping[str, str]) -> Trial:
    """Return a trial that runs a command."""
    words = [str(word) for word in argv]
    return timed(lambda: subprocess.run(words, env=env, check=True, capture_output=True))


@contextmanager
def own_state(**variables: str) -> Iterator[dict[str, str]]:
    """Set these variables and use a temporary store, history and cache, until the block ends."""
    original = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="hwlease-bench-", dir="/dev/shm") as folder:
        for name in original:
            if name.startswith("HWLEASE_") or name.endswith("_VISIBLE_DEVICES"):
                del os.environ[name]
        folder_variables = ("HWLEASE_DIR", "HWLEASE_LAB_DIR", "XDG_STATE_HOME", "XDG_CACHE_HOME")
        os.environ.update({name: f"{folder}/{name.lower()}" for name in folder_variables}, **variables)
        try:
            yield dict(os.environ)
        finally:
            os.environ.clear()
            os.environ.update(original)


def report(rows: Iterable[Row]) -> None:
    """Print each row as soon as it is measured, as a line of text or, with `--json`, of JSON."""
    for row in rows:
        print(json.dumps(row._asdict()) if "--json" in sys.argv else row, flush=True)
