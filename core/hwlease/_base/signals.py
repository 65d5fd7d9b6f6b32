"""Receiving signals through a file descriptor, and exiting because of one."""

import os
import signal
import struct
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from hwlease._base.linux import call_libc

# These two come from Linux's `siginfo.h` and `signalfd.h`.
_SI_KERNEL = 0x80
_RECORD_BYTES = 128


class Caught(NamedTuple):
    """One signal that a `SignalReader` has received."""

    number: int
    from_kernel: bool
    """This is true for a terminal's keys, such as Ctrl-C, which reach the whole foreground process group."""
    sender: int
    """The pid of the process that sent it, or 0."""


class SignalReader:
    """Blocks some signals and makes `fd` readable when one arrives, so that `poll` can wait for them."""

    is_expected = False
    """Whether this process has a reader or may yet make one. Its other threads must then block signals."""

    def __init__(self, numbers: Iterable[int]) -> None:
        SignalReader.is_expected = True
        wanted = set(numbers)
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        mask = struct.pack("16L", sum(1 << (number - 1) for number in wanted), *[0] * 15)
        self.fd = call_libc("signalfd", -1, mask, os.O_NONBLOCK | os.O_CLOEXEC)

    def drain(self) -> list[Caught]:
        """Return the signals that have arrived since the last call, without waiting for any."""
        try:
            data = os.read(self.fd, 64 * _RECORD_BYTES)
        except BlockingIOError:
            return []
        records = (struct.unpack_from("IiiI", data, at) for at in range(0, len(data), _RECORD_BYTES))
        return [Caught(number, code == _SI_KERNEL, sender) for number, _, code, sender in records]


def exit_by_signal(number: int) -> NoReturn:
    """End this process with a signal.

    A loop in a shell stops on Ctrl-C only if its child was killed by SIGINT. Exit status 130 is not enough.
    """
    signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    os._exit(128 + number)


def exit_on_signals_as_init() -> None:
    """If this process has pid 1, as in a container, let the usual signals end it as they end any other.

    The kernel discards a signal to pid 1 unless that process has a handler for it or has blocked it.
    """
    if os.getpid() == 1:
        for name in ("SIGHUP", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM"):
            if signal.getsignal(signal.Signals[name]) is signal.SIG_DFL:
                signal.signal(signal.Signals[name], lambda number, _: exit_by_signal(number))


def signal_name(number: int) -> str:
    """Return a name such as `SIGKILL`. Real-time signals have none, and are called by their number."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
