"""The signals that a batch receives. Some interrupt it, and the others are passed on to its jobs."""

from __future__ import annotations

import signal
from collections.abc import Callable, Sequence
from contextlib import suppress

from hwlease._base.messages import plural
from hwlease._base.signals import SignalReader
from hwlease.engine.pool import Job
from hwlease.errors import Error
from hwlease.features.batch.relay import relay
from hwlease.features.batch.tasks import Task

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_RELAYED_SIGNALS = (signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class BatchSignals:
    """Blocks a batch's signals, and makes `fd` readable when one arrives. `note` shows a message.

    The signals stay blocked after `close`, so that a late signal cannot cut the summary short.
    """

    def __init__(self, note: Callable[[str], None]) -> None:
        # A signal that this process ignores, such as SIGHUP under nohup, stays ignored.
        handled = (*ENDING_SIGNALS, *_RELAYED_SIGNALS)
        self._reader = SignalReader(n for n in handled if signal.getsignal(n) is not signal.SIG_IGN)
        self.fd, self._note = self._reader.fd, note
        self.interrupted_by: int | None = None
        """The first of `ENDING_SIGNALS` to arrive, or None."""

    def handle(self, running: Sequence[tuple[Task, Job]]) -> None:
        """Act on the signals that have arrived, given the batch's running jobs."""
        for caught in self._reader.drain():
            if caught.number in ENDING_SIGNALS:
                self._interrupt(caught.number, [job for _, job in running])
            else:
                for task, job in running:
                    relay(caught.number, job, task)

    def _interrupt(self, number: int, jobs: Sequence[Job]) -> None:
        # The first signal stops the jobs, and only a later SIGINT kills them. A second SIGHUP or SIGTERM is
        # ignored, because closing a terminal, or the `timeout` command, often sends its signal twice.
        if self.interrupted_by and number != signal.SIGINT:
            return
        kill = self.interrupted_by is not None
        self.interrupted_by = self.interrupted_by or number
        for job in jobs:
            # The scheduler gets the same error when it polls the job, and reports it then.
            with suppress(Error):
                job.stop(0 if kill else None, wait=False)
        if jobs:
            count = plural(len(jobs), "job")
            self._note(f"killing {count}" if kill else f"stopping {count}; another Ctrl-C kills")

    def close(self) -> None:
        self._reader.close()
