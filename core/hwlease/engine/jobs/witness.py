"""The witness: a process that shows whether a signal went to the whole group or to the launcher alone.

Under `hwlease run` the job is in the launcher's process group. A signal to that group has reached the job
already, and a second copy could abort the job's save. A signal does not say where it was sent, so the
launcher asks the witness, which is another member of the group, whether the witness has had the signal too.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence
from contextlib import suppress

from hwlease._base.channel import Channel
from hwlease._base.children import fork
from hwlease._base.linux import name_process, signal_on_parents_death
from hwlease._base.signals import Caught
from hwlease._base.waits import poll_readable
from hwlease.engine.jobs.descendants import WITNESS_NAME

_SAME_SIGNAL_S = 0.05
"""How long the witness waits for a signal. `timeout` signals the launcher first, and then the group."""
_RESUME_AFTER_S = 0.5
"""A witness that is silent for this long may have been suspended, and gets SIGCONT."""


class Witness:
    """The launcher's end of a witness. The launcher must have blocked the signals that it will ask about."""

    def __init__(self) -> None:
        self._pid, self._channel = fork(_answer, (), ())

    def sender_to_group(self, caught: Caught) -> int | None:
        """Return the pid that sent a signal to the whole group, or None if only the launcher received it."""
        self._channel.send(caught.number)
        while not poll_readable([self._channel.fd], _RESUME_AFTER_S):
            os.kill(self._pid, signal.SIGCONT)
        try:
            sender: int | None = self._channel.receive()
        except EOFError:
            # The witness was killed, so guess. A SIGINT or SIGQUIT from the kernel was typed at a terminal,
            # which signals the whole group. The sender 0 stands for the kernel.
            return 0 if caught.from_kernel and caught.number in (signal.SIGINT, signal.SIGQUIT) else None
        return sender

    def close(self) -> None:
        self._channel.close()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


def _answer(launcher: Channel, _: Sequence[int]) -> None:
    # A witness that has been suspended with its group would not notice that the launcher was killed.
    signal_on_parents_death(signal.SIGKILL)
    os.closerange(0, 3)
    name_process(WITNESS_NAME)
    with suppress(EOFError):
        while True:
            received = signal.sigtimedwait([launcher.receive()], _SAME_SIGNAL_S)
            launcher.send(received.si_pid if received else None)
