"""Calling `hwlease_lease_ended` once for each lease, however its holder ends.

A program that releases a lease calls the hooks itself. For a program that exits or is killed first, they are
called by the notifier: a process that holds no lease, and exists only if a plugin has this hook.
"""

from __future__ import annotations

import math
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from hwlease._base.channel import Channel
from hwlease._base.children import Forker, is_open
from hwlease._base.descriptors import CloseOnForkFd, fork_lock
from hwlease._base.entry_points import EntryPoint
from hwlease._base.environ import adopt_environ
from hwlease._base.linux import name_process
from hwlease._base.signals import survive_ending_signals
from hwlease._base.waits import poll_readable
from hwlease.engine.jobs.job_ended import has_ended
from hwlease.engine.jobs.job_fds import detach_stdin_and_stdout
from hwlease.engine.jobs.spec import entry_points_for
from hwlease.engine.store.directory import Store
from hwlease.errors import Error
from hwlease.framework import site_hooks
from hwlease.framework.manager import Plugins
from hwlease.site_records import LeaseInfo

_NAME = "hwlease-notify"
_RECHECK_S = 0.1


class _Granted(NamedTuple):
    """Tells the notifier of a lease, with the monotonic time of its grant."""

    lease: LeaseInfo
    at: float


class _Ending(NamedTuple):
    """Tells the notifier that the program has given up a lease, and whether the program calls the hooks."""

    lease_id: str
    is_notified: bool


class Notifier:
    """A program's end of its notifier. It also waits for the `hwlease_job_ended` calls of the program's jobs.

    Args:
        plugins: The plugins whose hooks to call.
        forker: Starts the notifier, when the first lease is added.
        store: The store of the leases.
        in_background: Whether the notifier makes all the calls, so that no release waits for a hook.
    """

    def __init__(self, plugins: Plugins, forker: Forker, store: Store, in_background: bool) -> None:
        self._channel: Channel | None = None
        self._hooks = entry_points_for(plugins, "lease_ended")
        self._environ, self._forker, self._store = plugins.environ, forker, store
        self._in_background = in_background
        self._patience_s = site_hooks.longest_call_s(self._environ) * len(plugins.loaded) + 1
        self._reset()

    def _reset(self) -> None:
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._leases: dict[str | None, _Granted] = {}
        self._launchers: dict[CloseOnForkFd, str] = {}
        """Each job's connection, with its lease's id. The launcher closes it after `hwlease_job_ended`."""

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            for each in filter(None, (self._channel, *self._launchers)):
                each.close()

    def add_lease(self, lease: LeaseInfo) -> None:
        """Record that a lease was granted just now, and tell the notifier about it."""
        with fork_lock:
            if self._pid != os.getpid():  # A forked child has none of its parent's leases.
                self._reset()
        with self._lock:
            if self._hooks:
                granted = self._leases[lease.id] = _Granted(lease, time.monotonic())
                if not (self._channel and self._channel.send(granted)):
                    self._start()

    def add_job(self, lease_id: str, connection_fd: int) -> None:
        """Remember a job whose launcher will call `hwlease_job_ended`."""
        with self._lock, fork_lock, suppress(OSError):
            for finished in [each for each in self._launchers if _hangs_up(each, 0)]:
                del self._launchers[finished]
                finished.close()
            self._launchers[CloseOnForkFd(os.dup(connection_fd))] = lease_id

    def notify(self, lease_id: str, released_at: float) -> None:
        """Call the hooks for a released lease, unless they were called or are left to the notifier."""
        if self._in_background:
            self.hand_over(lease_id)
            return
        self._wait_for_launchers(lease_id)
        with self._lock:
            if (granted := self._leases.pop(lease_id, None)) and self._channel:
                self._channel.send(_Ending(lease_id, is_notified=True))
        if granted:
            _call_hooks(self._hooks, self._environ, granted, released_at)

    def hand_over(self, lease_id: str) -> None:
        """Leave it to the notifier to call the hooks, once no process holds the lease any more."""
        with self._lock:
            if lease_id in self._leases:
                ending = _Ending(lease_id, is_notified=False)
                if not (self._channel and self._channel.send(ending)) and (channel := self._start()):
                    channel.send(ending)
                del self._leases[lease_id]

    def finish(self) -> None:
        """Wait for the calls that other processes are still making. No lease may be held any more."""
        self._wait_for_launchers(None)
        if self._channel and self._channel.send(None):
            _hangs_up(self._channel, self._patience_s)

    def _start(self) -> Channel | None:
        """Start a notifier, or replace a killed notifier, and tell it of all leases."""
        if self._channel:
            self._channel.close()
        try:
            self._channel = self._forker.start(_run_notifier, self._hooks, self._environ, self._store)
            # Wait until the notifier runs. The program kills its fork server when it exits, so a notifier
            # that had not been forked by then would never start.
            self._channel.receive()
        except (Error, EOFError) as error:
            site_hooks.warn(f"a lease that is not released will not reach hwlease_lease_ended: {error}")
            return None
        for granted in self._leases.values():
            self._channel.send(granted)
        return self._channel

    def _wait_for_launchers(self, lease_id: str | None) -> None:
        with self._lock:
            awaited = [each for each, its_id in self._launchers.items() if lease_id in (None, its_id)]
            for each in awaited:
                del self._launchers[each]
        deadline = time.monotonic() + self._patience_s
        try:
            for each in awaited:
                _hangs_up(each, deadline - time.monotonic())
        finally:
            for each in awaited:
                each.close()


def _hangs_up(connection: CloseOnForkFd, seconds: float) -> bool:
    """Wait until the other end of a connection is closed, whether or not messages are unread."""
    poller = select.poll()
    poller.register(connection.fd, select.POLLHUP)
    return bool(poller.poll(max(seconds, 0) * 1000))


def _call_hooks(
    hooks: Sequence[EntryPoint], environ: Mapping[str, str], granted: _Granted, ended_at: float
) -> None:
    site_hooks.tell(
        hooks, "lease_ended", environ, lease=granted.lease, held_s=round(ended_at - granted.at, 3)
    )


def _run_notifier(
    program: Channel, _: Sequence[int], hooks: Sequence[EntryPoint], environ: Mapping[str, str], store: Store
) -> None:
    """Call the hooks for each lease that the program hands over, or leaves behind, when that lease ends."""
    _detach(environ)
    program.send("ready")
    leases: dict[str | None, _Granted] = {}
    handed_over: list[_Granted] = []
    calls: list[threading.Thread] = []
    listening = [program.fd]
    while listening or handed_over:
        if poll_readable(listening, _RECHECK_S if handed_over else math.inf):
            message = None
            with suppress(EOFError):
                message = program.receive()
            match message:
                case _Granted(lease):
                    leases[lease.id] = message
                case _Ending(lease_id, is_notified):
                    if (granted := leases.pop(lease_id, None)) and not is_notified:
                        handed_over.append(granted)
                case None:
                    listening = []
                    handed_over += leases.values()
        for granted in [each for each in handed_over if has_ended(store, str(each.lease.id))]:
            handed_over.remove(granted)
            # Each call gets a thread, because a batch's jobs may end faster than a slow hook returns.
            call = threading.Thread(target=_call_hooks, args=(hooks, environ, granted, time.monotonic()))
            call.start()
            calls = [*filter(threading.Thread.is_alive, calls), call]
    for call in calls:
        call.join()


def _detach(environ: Mapping[str, str]) -> None:
    """Make this process outlast whatever ends the program: a closed terminal, or a scheduler's SIGTERM."""
    os.setsid()
    survive_ending_signals()
    detach_stdin_and_stdout()
    if is_open(2):
        os.dup2(2, 1)
    name_process(_NAME)
    adopt_environ(environ)
