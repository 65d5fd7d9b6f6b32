"""The launchers of a program's jobs. Each is forked by the helper, and takes its jobs over a channel."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing, suppress

from hwlease._base.channel import Channel
from hwlease._base.children import Forker
from hwlease._base.waits import poll_readable
from hwlease.engine.jobs.job_fds import JobFds
from hwlease.engine.jobs.launcher import Launcher
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import CommandError, Error
from hwlease.framework.probe import ThriftyForker


class Launchers:
    """With `standing`, launchers and their keepers stay for the next job, until this process ends.

    Forking the two is most of what a short job costs. A standing crew is for one thread only, and its
    jobs are not waited for as they start: a `CommandError` comes from `poll()`.

    """

    def __init__(self, forker: Forker, standing: bool = False) -> None:
        self._forker, self.standing = forker, standing
        self._launchers: dict[int, Channel] = {}

    def start(self, spec: JobSpec, fds: Sequence[int]) -> Channel:
        """`fds` are the job's three streams, and then the lease's. Returns the channel for its news."""
        ours, theirs = Channel.pair()
        try:
            with closing(theirs):
                launcher = self._idle_launcher() or self._forker.start(_serve)
                try:
                    if not launcher.send(spec, [*fds, theirs.fd]):
                        raise Error("the job's launcher was killed, or could not be started")
                finally:
                    if self.standing:
                        self._launchers[launcher.fd] = launcher
                    else:
                        launcher.close()
        except BaseException:
            ours.close()
            raise
        return ours

    def _idle_launcher(self) -> Channel | None:
        for fd in poll_readable(list(self._launchers), 0) if self._launchers else ():
            launcher = self._launchers.pop(fd)
            with suppress(EOFError):
                launcher.receive()
                if not poll_readable([fd], 0):  # it has not died since it said that it was idle
                    return launcher
            launcher.close()
        return None


def _serve(orders: Channel, _: Sequence[int]) -> None:
    os.setsid()
    launcher = Launcher(ThriftyForker())
    with suppress(EOFError):
        while launcher.idles_until(orders.fd):
            spec, fds = orders.receive_with_fds()
            with closing(JobFds(fds, has_owner=True)) as files:
                assert files.owner
                try:
                    news: object = "ended", launcher.supervise(spec, files)
                except CommandError as error:
                    news = "failed", error
                if launcher.has_keeper:
                    orders.send("idle")
                files.owner.send(news)
            launcher.confirm_report()
    launcher.dismiss_keeper()
