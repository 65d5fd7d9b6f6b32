"""Passing a signal such as SIGUSR1 on to a batch's job."""

from __future__ import annotations

import os
from contextlib import suppress

from hwlease._base.procfs import has_handler
from hwlease.engine.pool import Job
from hwlease.features.batch.shell import SHELLS, line_position
from hwlease.features.batch.tasks import Task


def relay(number: int, job: Job, task: Task) -> None:
    """Send a signal to a job's first process or, if that process is a shell, to the programs of its line.

    The shell that runs `train > log` would die of the signal, which would end the job. If some of the
    programs have a handler for the signal, only they get it, so that `tee` survives in `train | tee log`.
    """
    import psutil

    programs, at = [], line_position(task.command)
    with suppress(psutil.Error):
        shell = psutil.Process(job.pid) if job.pid and at else None
        command = shell.cmdline() if shell else []
        # A shell replaces itself with the last program of its line, and then has that program's command line.
        is_shell = at and task.command[at] in command and os.path.basename(command[0]) in SHELLS
        if shell and is_shell and not has_handler(job.pid, number):
            children = shell.children()
            for child in children:
                with suppress(psutil.Error):
                    if child.cmdline() == command:  # This is a subshell.
                        children += child.children()
                    else:
                        programs.append(child)
    if not programs:
        job.send_signal(number)
    for program in [each for each in programs if has_handler(each.pid, number)] or programs:
        with suppress(psutil.Error):
            program.send_signal(number)
