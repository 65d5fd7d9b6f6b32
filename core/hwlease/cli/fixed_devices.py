"""Finding a command that chooses its own devices, as `CUDA_VISIBLE_DEVICES=0 train` does.

Such a job would override the visibility variable of its lease, and could use another job's device.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import takewhile

from hwlease.cli.device_flags import TOOL_NAMES, Selection, selections_by_flag
from hwlease.cli.shell_syntax import ASSIGNED_OUTPUT, parse, simple_commands

DEVICE_VARIABLE = r"\w+_VISIBLE_(?:DEVICES|CORES|MODULES|CHIPS)|ZE_AFFINITY_MASK|GPU_DEVICE_ORDINAL"
"""Matches the names of the vendors' variables that select devices."""

_SIGN_OF_SELECTION = re.compile("|".join(("_VISIBLE_", "_AFFINITY_MASK", "_DEVICE_ORDINAL", *TOOL_NAMES)))
# Ray's RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES=1 is a switch, and selects nothing.
_ASSIGNMENT = re.compile(rf"(?!\w*_NOSET_)(?:{DEVICE_VARIABLE})\+?=(?P<value>.*)", re.DOTALL)
_READS_THE_LEASE = re.compile(rf"\$\{{?(?:{DEVICE_VARIABLE}|HWLEASE_(?!JOB))")
_NO_DEVICE = ("", "-1", "none", "void", "nodevfiles")
_ASSIGNMENT_OR_REDIRECTION = re.compile(r"\w+\+?=|\d*[<>]")
_PROGRAMS_THAT_ASSIGN = ("env", "sudo")
_BUILTINS_THAT_ASSIGN = ("export", "declare", "typeset", "readonly", "local")
# These programs take assignments among their other arguments: `make train A=1`, `mpirun -n 2 -x A=1 train`.
_EXPORT_THEIR_ARGUMENTS = ("make", "gmake", "mpirun", "mpiexec", "apptainer", "singularity")
# These programs run their arguments on another host or in a container, where the devices have other numbers.
_RUN_ELSEWHERE = ("ssh", "pdsh", "docker", "docker-compose", "podman", "nerdctl", "kubectl", "sbatch")
_SHELL = re.compile(r"(?:a|ba|da|k|z)?sh")
_COMMAND_FLAG = re.compile(r"-[a-z]*c[a-z]*")


def may_select_devices(text: str) -> bool:
    """Return False if a text cannot select devices, so that the slow `fixed_devices_*` can be skipped."""
    return bool(_SIGN_OF_SELECTION.search(text))


def fixed_devices_in_line(line: str) -> str | None:
    """Return the cause and the fix if a line of shell selects fixed devices, and otherwise None."""
    return _first_problem(_selections_in_line(line), line)


def fixed_devices_in_command(words: Sequence[str]) -> str | None:
    """Return the cause and the fix if a program and its arguments select fixed devices, or else None."""
    return _first_problem(_selections_in_command(words), " ".join(words))


def _first_problem(selections: Iterator[Selection], text: str) -> str | None:
    for each in selections:
        if _is_fixed(each.value, text):
            return (
                f"{each.text:.80} overrides the lease, so the job could use a device that another job holds; "
                f"{each.fix}, and choose devices with -n or --device"
            )
    return None


def _is_fixed(value: str, text: str) -> bool:
    """Return whether a value with which the command `text` selects devices ignores the lease.

    A computed value, such as `$GPU` or `$(find-free-gpu)`, is allowed only if the command also reads one of
    the lease's variables. A value that hides all devices is always allowed.
    """
    if re.search("[$`]", value):
        return not (_READS_THE_LEASE.search(text) or re.search(DEVICE_VARIABLE, value))
    return value.strip().lower() not in _NO_DEVICE


def _selections_in_line(line: str) -> Iterator[Selection]:
    if not may_select_devices(line):
        return
    for words in simple_commands(parse(line) or []):
        yield from _selections_in_command([_without_quotes(word) for word in words])
        for found in filter(None, map(ASSIGNED_OUTPUT.fullmatch, words)):
            yield from _selections_in_line(found[2])


def _selections_in_command(words: Sequence[str]) -> Iterator[Selection]:
    """Yield the command's assignments to visibility variables, and its flags that choose devices.

    That includes those in the script of `sh -c`, but not the arguments of an ordinary program, as in
    `grep CUDA_VISIBLE_DEVICES=0 log`.
    """
    words = list(takewhile(lambda word: _program(word) not in _RUN_ELSEWHERE, words))
    yield from selections_by_flag(words)
    is_assigning, exports_arguments, has_shell, is_script, previous = True, False, False, False, ""
    for word in words:
        if is_script:
            yield from _selections_in_line(word)
        if (is_assigning or exports_arguments) and (found := _ASSIGNMENT.fullmatch(word)):
            yield Selection(word, found["value"], "remove it, since hwlease sets that variable")
        program = _program(word)
        exports_arguments |= program in _EXPORT_THEIR_ARGUMENTS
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


def _program(word: str) -> str:
    """Return the program that a word would name. An assignment such as `SSH=/usr/bin/ssh` names none."""
    return "" if "=" in word else os.path.basename(word)


def _without_quotes(word: str) -> str:
    try:
        return " ".join(shlex.split(word)) if re.search(r"""['"\\]""", word) else word
    except ValueError:  # shlex does not know that quotes nest inside `$( )`.
        return word
