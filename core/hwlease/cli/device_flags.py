"""The flags with which DeepSpeed and accelerate choose devices, ignoring the lease's visibility variable.

With any of its flags here, DeepSpeed drops the variable and counts from the host's card 0 (`main` in
deepspeed/launcher/runner.py). accelerate writes its flag's value over the variable
(accelerate/utils/launch.py).
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple


class Selection(NamedTuple):
    """A place where a command chooses devices."""

    text: str
    value: str
    fix: str


class _Tool(NamedTuple):
    flags: tuple[str, ...]
    harmless_value: str
    fix: str


_TOOLS = {
    "deepspeed": _Tool(
        ("--num_gpus", "--num_accelerators", "--include", "-i", "--exclude", "-e"),
        harmless_value="-1",
        fix="remove it, since DeepSpeed then uses all of the lease's devices",
    ),
    "accelerate": _Tool(("--gpu_ids", "--gpu-ids"), harmless_value="all", fix="write --gpu_ids all"),
}
TOOL_NAMES = tuple(_TOOLS)
_RUNS_NO_SCRIPT = ("-m", "--module", "--no_python", "--no-python")
_WRAPPERS = (
    *("env", "exec", "nice", "nohup", "srun", "stdbuf", "time", "timeout"),
    *("conda", "mamba", "micromamba", "pixi", "poetry", "uv"),
)
# After one of these words, `deepspeed` is a package to install or another program's argument.
_OTHER_PROGRAM = re.compile(r"install|add|python[\d.]*|.*\.(?:py|sh)")


def selections_by_flag(words: Sequence[str]) -> list[Selection]:
    """Return the flags with which a command's `deepspeed` or `accelerate` chooses devices.

    The tool may follow assignments, or a wrapper as in `uv run deepspeed`.
    """
    rest = dropwhile(lambda word: "=" in word, words)
    for position, word in enumerate(rest):
        program = "" if "=" in word else os.path.basename(word)
        if tool := _TOOLS.get(program):
            return _before_the_script(tool, rest)
        if _OTHER_PROGRAM.fullmatch(program) or not (position or program in _WRAPPERS):
            break
    return []


def _before_the_script(tool: _Tool, arguments: Iterator[str]) -> list[Selection]:
    """Return the tool's own selections. The flags after the user's script belong to that script."""
    found, may_be_value = [], False
    for word in arguments:
        flag, has_value, value = word.partition("=")
        if flag in tool.flags:
            value = value if has_value else next(arguments, "")
            if value != tool.harmless_value:
                # A number of devices leaves the lease even if it is computed from the lease's variable.
                found.append(Selection(f"{flag} {value}", flag if "--num_" in flag else value, tool.fix))
        elif word.endswith(".py") or not (word.startswith("-") or may_be_value or word == "launch"):
            break
        may_be_value = word.startswith("-") and not has_value and flag not in (*tool.flags, *_RUNS_NO_SCRIPT)
    return found
