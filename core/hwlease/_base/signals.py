"""Receiving signals through a file descriptor, and exiting because of one."""

import os
import select
import signal
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease._base.linux import call_libc

# These two come from Linux's `siginfo.h` and `signalfd.h`.
_SI_KERNEL = 0x80
_RECORD = struct.Struct("I4xi116x")

_earlier_handlers: dict[int, Any] = {}


class Caught(NamedTuple):
    """One signal that a `SignalReader` has received."""

    number: int
    from_kernel: bool
    """Whether the kernel sent it, as it does to the whole foreground process group for Ctrl-C."""


class SignalReader:
    """Blocks some signals and makes `fd` readable when one arrives, so that `poll` can wait for them.

    The signals are blocked in the calling thread and read from a signalfd. But the kernel may deliver a
    signal to another thread that has not blocked it, such as one that NumPy started when a plugin imported
    it. So each signal also gets a handler that does nothing, which makes Python write the signal's number to
    a pipe. `fd` is an epoll descriptor that watches both the signalfd and the pipe.
    """

    def __init__(self, numbers: Iterable[int]) -> None:
        self._numbers = set(numbers)
        signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)
        self._signal_fd = call_libc("signalfd", -1, signal_set(self._numbers), os.O_NONBLOCK | os.O_CLOEXEC)
        self._from_threads, self._wakeup_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._either = select.epoll()
        for fd in (self._signal_fd, self._from_threads):
            self._either.register(fd, select.EPOLLIN)
        self.fd = self._either.fileno()
        signal.set_wakeup_fd(self._wakeup_fd, warn_on_full_buffer=False)
        for number in self._numbers:
            # Programs that this process starts inherit an ignored signal, but not a handler. So an ignored
            # signal, such as SIGHUP under nohup, gets no handler.
            if signal.getsignal(number) is not signal.SIG_IGN:
                # `signal.signal` returns None if C code set the earlier handler, as a library in LD_PRELOAD
                # may. Python cannot restore such a handler, so the default is restored instead.
                _earlier_handlers.setdefault(number, signal.signal(number, lambda *_: None) or signal.SIG_DFL)

    def drain(self) -> list[Caught]:
        """Return the signals that have arrived since the last call, without waiting for any."""
        arrived = []
        for fd, _ in self._either.poll(0):
            # Another thread may have taken the signal since the poll.
            with suppress(BlockingIOError):
                data = os.read(fd, 64 * _RECORD.size)
                if fd == self._signal_fd:
                    arrived += [Caught(n, code == _SI_KERNEL) for n, code in _RECORD.iter_unpack(data)]
                else:
                    arrived += [Caught(number, False) for number in self._numbers.intersection(data)]
        return arrived

    def close(self) -> None:
        """Stop reading. The signals have no effect until they are unblocked and `restore_handlers` runs."""
        signal.set_wakeup_fd(-1)
        self._either.close()
        for fd in (self._signal_fd, self._from_threads, self._wakeup_fd):
            os.close(fd)


def unblock_in_this_thread() -> None:
    """Unblock a `SignalReader`'s signals, so that the programs that this thread starts can receive them."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _earlier_handlers)


def restore_handlers() -> None:
    """Put back the handlers that a `SignalReader` has replaced. The signals stay blocked."""
    if _earlier_handlers:
        signal.set_wakeup_fd(-1)
    while _earlier_handlers:
        signal.signal(*_earlier_handlers.popitem())


register_own_fork_hooks(child=restore_handlers)


def survive_ending_signals() -> None:
    """Make this process outlast the signals with which a terminal or a scheduler such as Slurm ends a job."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        # Unlike SIG_IGN, a handler is not inherited by the programs that this process starts.
        signal.signal(number, lambda *_: None)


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


def signal_set(numbers: Iterable[int]) -> bytes:
    """Return these signals as the C library's `sigset_t`."""
    return struct.pack("16L", sum(1 << (number - 1) for number in numbers), *[0] * 15)


def signal_name(number: int) -> str:
    """Return a name such as `SIGKILL`. Real-time signals have none, and are called by their number."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
