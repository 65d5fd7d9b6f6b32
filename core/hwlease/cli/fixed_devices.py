"""Finding a command that chooses its own devices, as `CUDA_VISIBLE_DEVICES=0 train` does.

Such a job would override the visibility variable of its lease, and could use another job's device.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from hwlease.cli.shell_syntax import parse, simple_commands

DEVICE_VARIABLE = r"\w+_VISIBLE_(?:DEVICES|CORES|MODULES|CHIPS)|ZE_AFFINITY_MASK|GPU_DEVICE_ORDINAL"
"""Matches the names of the vendors' variables that select devices."""

_NAME_ENDING = re.compile(r"_VISIBLE_|_AFFINITY_MASK|_DEVICE_ORDINAL")
# Ray's RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES=1 is a switch, and selects nothing.
_SELECTION = re.compile(rf"(?!\w*_NOSET_)({DEVICE_VARIABLE})\+?=(.*)", re.DOTALL)
_ASSIGNMENT_OR_REDIRECTION = re.compile(r"\w+\+?=|\d*[<>]")
# The line itself may give a variable a fixed value, as in `GPU=0` or `for gpu in 0 1`.
_SET_TO_A_NUMBER = re.compile(r"""(?<![\w-])(\w+)(?:=|\s+in\s+)(?:["'{]?\d|\$\(seq )""")
# A value may also be computed, as in `$(({job} % 4))`, or have a number as its default, as in `${GPU:-0}`.
_YIELDS_A_NUMBER = re.compile(r"\$\(\(|\$\{\w+:?[-=]\d|HWLEASE_JOB")
_NO_DEVICE = ("", "-1", "none", "void", "nodevfiles")
_PROGRAMS_THAT_ASSIGN = ("env", "sudo")
_BUILTINS_THAT_ASSIGN = ("export", "declare", "typeset", "readonly", "local")
# What follows one of these runs on another host or in a container, where the devices have other numbers.
_RUNS_ELSEWHERE = ("ssh", "pdsh", "docker", "docker-compose", "podman", "nerdctl", "kubectl", "sbatch")
_SHELL = re.compile(r"(?:a|ba|da|k|z)?sh")
_COMMAND_FLAG = re.compile(r"-[a-z]*c[a-z]*")


def mentions_device_variable(text: str) -> bool:
    """Return False if a text cannot select devices, so that the slow `fixed_devices_*` can be skipped."""
    return bool(_NAME_ENDING.search(text))


def fixed_devices_in_line(line: str) -> str | None:
    """Return the cause and the fix if a line of shell selects fixed devices, and otherwise None."""
    if mentions_device_variable(line):
        for words in simple_commands(parse(line) or []):
            if problem := fixed_devices_in_command([_without_quotes(word) for word in words], line):
                return problem
    return None


def fixed_devices_in_command(words: Sequence[str], line: str = "") -> str | None:
    """Return the cause and the fix if a program and its arguments select fixed devices, or else None.

    `line` is the line of shell that the words come from, if there is one.

    An argument that only looks like an assignment, as in `grep CUDA_VISIBLE_DEVICES=0 log`, is left alone.
    """
    is_assigning, has_shell, is_script, previous = True, False, False, ""
    for word in words:
        if is_script and (problem := fixed_devices_in_line(word)):
            return problem
        if is_assigning and (found := _SELECTION.fullmatch(word)) and _is_fixed(found[2], line):
            return (
                f"{word:.80} overrides the lease, so the job could use a device that another job holds; "
                "remove it, since hwlease sets that variable, and choose devices with -n or --device"
            )
        program = os.path.basename(word)
        if program in _RUNS_ELSEWHERE and "=" not in word:
            return None
        has_shell |= bool(_SHELL.fullmatch(program))
        # The options of `env` come before its assignments, and some take a value, as in `env -u NAME A=1`.
        is_option = word.startswith("-") or previous in ("-u", "--unset", "-C", "--chdir")
        is_script = (
            word == "eval"
            or (is_assigning and word == "-S")
            or (has_shell and bool(_COMMAND_FLAG.fullmatch(word)))
            or (is_script and is_option)
        )
        is_command_word = is_assigning or previous in ("builtin", "command")
        is_assigning = (
            program in _PROGRAMS_THAT_ASSIGN
            or (is_command_word and word in _BUILTINS_THAT_ASSIGN)
            or (is_assigning and (is_option or bool(_ASSIGNMENT_OR_REDIRECTION.match(word))))
        )
        previous = word
    return None


def _is_fixed(value: str, line: str) -> bool:
    """Return whether a value that is assigned to a visibility variable names fixed devices.

    A value that hides all devices does not, and neither does one that may be derived from the lease.
    """
    if not re.search("[$`]", value):
        return value.strip().lower() not in _NO_DEVICE
    if re.search(rf"\$\{{?(?:{DEVICE_VARIABLE}|HWLEASE_(?!JOB))", line):
        return False
    numbers = {
        *_SET_TO_A_NUMBER.findall(line),
        *(name for name, text in os.environ.items() if text[:1].isdigit()),
    }
    return bool(_YIELDS_A_NUMBER.search(value) or numbers.intersection(re.findall(r"\w+", value)))


def _without_quotes(word: str) -> str:
    try:
        return " ".join(shlex.split(word)) if re.search(r"""['"\\]""", word) else word
    except ValueError:  # shlex does not know that quotes nest inside `$( )`.
        return word
