"""Channels: sockets that carry pickled messages between two processes of the same user."""

from __future__ import annotations

# Import the C modules `_pickle` and `_socket` directly. Their Python wrappers, `pickle` and `socket`, would
# add 3 ms to a launch and have nothing that this module needs.
import _pickle as pickle
import _socket as socket
import errno
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hwlease._base.descriptors import CloseOnForkFd, explain_exhaustion, fork_lock
from hwlease.errors import Shortage

_HEADER_BYTES = 4
"""Each message begins with its length, in this many bytes."""
_MAX_FDS = 16


class Channel(CloseOnForkFd):
    """One end of a socket pair that carries Python objects, and optionally file descriptors with them.

    A child process that cannot do its task, because it has run out of processes or descriptors, sends a
    `Shortage` exception as its message. `receive()` raises that exception in the receiving process.
    """

    __slots__ = ("_message",)

    def __init__(self, fd: int) -> None:
        self._message = b""
        """As much of the next message as has been read."""
        super().__init__(fd)

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        with fork_lock:
            ours, theirs = socket.socketpair()
            # New sockets are non-blocking if the program has called socket.setdefaulttimeout().
            ours.setblocking(True)
            theirs.setblocking(True)
            return cls(ours.detach()), cls(theirs.detach())

    def send(self, message: object, fds: Sequence[int] = ()) -> bool:
        """Send a message, with copies of `fds`. Return False if either end of the channel is closed."""
        if self.closed:
            return False
        body = pickle.dumps(message)
        data = len(body).to_bytes(_HEADER_BYTES, "big") + body
        rights = struct.pack(f"{len(fds)}i", *fds)
        attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)] if fds else []
        try:
            end = _BorrowedSocket(self.fd)
            if (sent := end.sendmsg([data], attached, socket.MSG_NOSIGNAL)) < len(data):
                end.sendall(data[sent:], socket.MSG_NOSIGNAL)
        except (BrokenPipeError, ConnectionResetError):
            return False
        except OSError as error:
            if error.errno == errno.ETOOMANYREFS:
                raise Shortage("too many descriptors are in transit; raise `ulimit -n`") from None
            raise
        return True

    def receive(self) -> Any:
        """Wait for the next message and return it. Raise `EOFError` if the other end is closed."""
        message = self.peek()
        self.discard()
        if isinstance(message, Shortage):
            raise message
        return message

    def peek(self) -> Any:
        """Wait for the next message, and return it again at each call until `discard()`.

        If a KeyboardInterrupt comes while the caller acts on a message, the message is not lost: it has not
        been discarded yet, so the next call returns it again.
        """
        self._read_up_to(_HEADER_BYTES)
        self._read_up_to(_HEADER_BYTES + int.from_bytes(self._message[:_HEADER_BYTES], "big"))
        return pickle.loads(self._message[_HEADER_BYTES:])

    def discard(self) -> None:
        self._message = b""

    def receive_with_fds(self) -> tuple[Any, list[int]]:
        """Like `receive`, but also return the descriptors that were sent, which the caller must close."""
        try:
            self._message, attached, flags, _ = _BorrowedSocket(self.fd).recvmsg(
                _HEADER_BYTES, socket.CMSG_LEN(4 * _MAX_FDS), socket.MSG_CMSG_CLOEXEC
            )
        except ConnectionResetError:  # The other end was closed while it had unread messages.
            raise EOFError from None
        fds = [fd for _, _, rights in attached for fd in memoryview(rights).cast("i")]
        try:
            message = self.receive()
            if flags & socket.MSG_CTRUNC:  # The kernel has dropped the descriptors that did not fit.
                explain_exhaustion(OSError(errno.EMFILE, os.strerror(errno.EMFILE)))
        except BaseException:
            for fd in fds:
                os.close(fd)
            raise
        return message, fds

    def _read_up_to(self, size: int) -> None:
        while (had := len(self._message)) < size:
            with suppress(ConnectionResetError):
                self._message += os.read(self.fd, size - had)
            if len(self._message) == had:
                raise EOFError


class _BorrowedSocket(socket.socket):
    """A blocking socket object that never closes its descriptor, which belongs to a `Channel`."""

    def __init__(self, fd: int) -> None:
        super().__init__(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd)
        if self.gettimeout() is not None:
            self.setblocking(True)

    __del__ = socket.socket.detach
