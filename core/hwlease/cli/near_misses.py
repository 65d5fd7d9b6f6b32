"""Suggesting hwlease's own flag in place of another tool's, such as Slurm's `--gres` or Docker's `--gpus`."""

from __future__ import annotations

import argparse
import difflib
import re
import shlex
from collections.abc import Sequence

from hwlease._base.typed_text import cleaned
from hwlease.cli.request_flags import request_from
from hwlease.errors import UsageError

_OTHER_NAMES = {
    "-n": "--gpus --gpu --gres -G --gpus-per-node --gpus-per-task --num-gpus --ngpus --nproc-per-node",
    "--device": "--devices --device-ids --gpu-id --gpu-ids",
    "--model": "--gpu-type --gpu-model --gpu-name --accelerator-type",
    "--min-memory": "--min-mem --min-vram --min-gpu-memory",
    "--exclude": "--exclude-devices --exclude-gpus",
    "--memory": "--mem --mem-per-gpu -m --gpu-memory --vram",
    "--cpus": "--cpus-per-task --cpus-per-gpu -c --num-cpus --cpuset-cpus --cores",
    "--time-limit": "--time -t --walltime --timeout",
    "--wait": "--immediate",
    "--grace": "--stop-timeout --kill-after",
    "--name": "--job-name -J",
    "--backend": "--vendor --runtime",
    "-j": "--jobs --parallel",
}
_NOTES = {
    "--mem": "that shares a device's memory, and hwlease does not lease the host's",
    "-m": "that shares a device's memory, and hwlease does not lease the host's",
    "--timeout": "that limits the job, and --wait limits the time in the queue",
}


def explain_unknown(
    word: str, words: Sequence[str], parser: argparse.ArgumentParser, takes_command: bool
) -> str:
    """Return the message for a word that a parser does not know. `words` are all the parser's arguments."""
    problem = f"unexpected {word!r}"
    typed, equals, value = cleaned(word).partition("=")
    if not typed.startswith("-"):
        return f"{problem}; put `--` before the job's command" if takes_command else problem
    if not equals and word in words[:-1]:
        value = cleaned(words[words.index(word) + 1])
    known, typed = parser._option_string_actions, typed.replace("_", "-")
    flag = next((own for own, others in _OTHER_NAMES.items() if typed in others.split()), None)
    if flag is None or flag not in known:
        close = difflib.get_close_matches(typed, known, n=1, cutoff=0.75)
        return f"{problem}; did you mean {close[0]}?" if close else problem
    hints = [f"`{shlex.join(each)}`" for each in _rewritten(typed, flag, value) if _is_accepted(each, parser)]
    note = f"; {_NOTES[typed]}" if typed in _NOTES else ""
    return f"{problem}; write {' or '.join(hints)}{note}" if hints else f"{problem}; use {flag}{note}"


def _rewritten(typed: str, flag: str, value: str) -> list[list[str]]:
    """Return the likely meanings of another tool's flag and value, each as hwlease's flag and value."""
    if flag == "-n":
        listed = value.strip('"').removeprefix("device=")
        if listed != value or "," in value:
            return [["--device", listed]]
        if typed == "--gpu" and value.isdecimal():
            # Training scripts use `--gpu 1` for the device with that index.
            return [["-n", value], ["--device", value]] if value.strip("0") else [["--device", value]]
        # Slurm writes `gpu`, `gpu:2`, `gpu:a100:2` or `a100:2`.
        model, _, number = value.removeprefix("gpu:").rpartition(":")
        return [["-n", "1" if value == "gpu" else number, *(["--model", model] if model else [])]]
    # Slurm's numbers are minutes and megabytes, and its `10:30` is minutes and seconds.
    if typed in ("--time", "-t") and (found := re.fullmatch(r"(\d+)(?::(\d+))?", value)):
        return [[flag, f"{found[1]}m{found[2]}s" if found[2] else f"{found[1]}m"]]
    if typed.startswith("--mem") and value.isdecimal():
        return [[flag, f"{value}M"]]
    # Suggest no value for two of Docker's flags: `--cpuset-cpus 3` means CPU number 3 and not three CPUs, and
    # `--runtime runc` names no backend.
    return [] if typed in ("--cpuset-cpus", "--runtime") else [[flag, value]]


def _is_accepted(words: list[str], parser: argparse.ArgumentParser) -> bool:
    try:
        args = parser.parse_args(words)
        if "device" in args and "time_limit" in args:
            request_from(args)
    except UsageError:
        return False
    return True
