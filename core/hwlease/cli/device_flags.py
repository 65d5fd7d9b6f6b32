"""The flags with which DeepSpeed and accelerate choose devices, ignoring the lease's visibility variable.

With any of its flags here, DeepSpeed drops the variable and counts from the host's card 0 (`main` in
deepspeed/launcher/runner.py). accelerate writes its flag's value over the variable
(accelerate/utils/launch.py).
"""

from __future__ import annotations

import os
from collections.abc import Sequence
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


def selections_by_flag(words: Sequence[str]) -> list[Selection]:
    """Return the flags with which a command's `deepspeed` or `accelerate` chooses devices.

    The tool may follow a wrapper, as in `uv run deepspeed`. It is not being run where it is a script's
    argument, as in `train.py --engine deepspeed`.
    """
    for at, word in enumerate(words):
        if word.endswith((".py", ".sh")):
            break
        is_flag_value = at > 0 and words[at - 1].startswith("-") and words[at - 1] != "--"
        if (tool := _TOOLS.get(os.path.basename(word))) and not is_flag_value:
            return _before_the_script(tool, words[at + 1 :])
    return []


def _before_the_script(tool: _Tool, arguments: Sequence[str]) -> list[Selection]:
    """Return the tool's own selections. The flags after the user's script belong to that script."""
    found, runs_no_script, rest = [], False, iter(arguments)
    for word in rest:
        flag, has_value, value = word.partition("=")
        if flag in tool.flags:
            value = value if has_value else next(rest, "")
            if value != tool.harmless_value:
                found.append(Selection(f"{flag} {value}", value, tool.fix))
        elif word.endswith(".py") or (runs_no_script and not word.startswith("-")):
            return found
        runs_no_script |= word in _RUNS_NO_SCRIPT
    # Nothing is launched, as in `pip install deepspeed -i URL`.
    return []
