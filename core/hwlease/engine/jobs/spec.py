"""All that a job's supervisors need to know."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hwlease.engine.energy.plan import SensorPlan
from hwlease.engine.jobs.report import Report
from hwlease.engine.store.directory import Store
from hwlease.errors import CommandError, UsageError

DEFAULT_GRACE_S = 60.0
"""torchrun takes 30 s to stop its ranks."""


class JobSpec(NamedTuple):
    report: Report
    """What is known before the job starts, the command included."""
    environ: Mapping[str, str]
    cwd: str | None
    mask: Sequence[int]
    """The CPUs to pin the job to; none to leave it as it is."""
    time_limit_s: float | None
    grace_s: float
    store: Store
    lease_id: str
    lease_record: str
    energy: SensorPlan
    history_file: str | None
    umask: int | None = None
    report_file: str | None = None
    quiet: bool = True


def checked_command(command: Sequence[str | os.PathLike[str]]) -> tuple[str, ...]:
    try:
        words = () if isinstance(command, str | bytes) else tuple(map(os.fsdecode, command))
    except TypeError:
        words = ()
    if not words or any("\0" in word for word in words):
        raise UsageError(
            f"a command is a list of strings, as in ['python', 'train.py'], not {command!r:.200}"
        )
    return words


def checked_environment(environ: Mapping[str, str]) -> Mapping[str, str]:
    if not isinstance(environ, Mapping):
        raise UsageError(f"env= takes a mapping of names to values, not {environ!r:.80}")
    for name, value in environ.items():
        if not (isinstance(name, str) and isinstance(value, str)) or "=" in name or "\0" in name + value:
            raise UsageError(f"{name!r:.80}: {value!r:.80} cannot be a variable; env= takes strings")
    return {name: value for name, value in environ.items() if name}


def find_program(command: Sequence[str], environ: Mapping[str, str], cwd: str | None = None) -> str:
    """The file that a shell would run. Raises `CommandError`."""
    name = command[0]
    folders = [""] if "/" in name else os.get_exec_path(environ)
    paths = [os.path.join(cwd or "", folder, name) for folder in folders if name]
    for path in paths:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    if found := next(filter(os.path.exists if "/" in name else os.path.isfile, paths), None):
        problem = "is a directory" if os.path.isdir(found) else "is not executable; try `chmod +x`"
        raise CommandError(f"cannot run {name!r}: {found} {problem}")
    advice = "check its spelling and PATH"
    if " " in name:
        advice = "give the words separately, or use `sh -c '...'`"
    elif "=" in name:
        advice = "put `env` in front to set a variable"
    raise CommandError(f"cannot run {name!r}: command not found; {advice}", 127)
