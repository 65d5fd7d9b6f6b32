"""The text of `hwlease --help`. Making it imports every command."""

from __future__ import annotations

import textwrap

from hwlease._base.messages import printable
from hwlease.cli.commands import command_names, load_command
from hwlease.errors import Error

_TEMPLATE = """\
usage: hwlease COMMAND ...

Give a job its own accelerators and CPUs, and take them back safely.

commands:
{commands}

options:
  -h, --help      show this help; `hwlease help COMMAND` shows a command's
  --version       show the version

example:
  hwlease run -n 2 -- python train.py"""


def overview() -> str:
    """Return the help that lists the commands, each with the first line of its docstring."""
    return _TEMPLATE.format(commands="\n".join(map(_entry, command_names())))


def _entry(name: str) -> str:
    try:
        summary = load_command(name).summary
    except Error:
        summary = f"(broken; `hwlease help {name}` says why)"
    return textwrap.fill(printable(f"  {name:<15} {summary}"), width=79, subsequent_indent=" " * 18)
