"""A fixture that runs a test's program in a new process, so that pinning does not affect pytest itself."""

import textwrap

import pytest

PRELUDE = """
import os, re, sys, pathlib, hwlease
from hwlease._base.units import parse_cpu_list

ALL = tuple(sorted(os.sched_getaffinity(0)))
A, B = ALL[:2]

def masks():
    found = set()
    for status in pathlib.Path("/proc/self/task").glob("*/status"):
        try:
            found.add(parse_cpu_list(re.search(r"Cpus_allowed_list:(.*)", status.read_text())[1]))
        except (FileNotFoundError, ProcessLookupError):
            pass
    return found
"""


@pytest.fixture
def check(machine, two_cpus):
    """Run a program's assertions in a new process that has two CPUs, `A` and `B`, and `masks()`."""

    def run(program, *arguments, **env):
        start = f"import os; os.sched_setaffinity(0, {two_cpus})"
        source = start + PRELUDE + textwrap.dedent(program)
        return machine.python(source, *arguments, env={"HWLEASE_PLUGINS": "cpu", **env})

    return run
