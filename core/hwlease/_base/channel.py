"""Channels: sockets that carry pickled messages between two processes of the same user."""

from __future__ import annotations

# Import the C modules directly. Nothing from `pickle` and `socket` is needed, and they add 3 ms to a launch.
import _pickle as pickle
import _socket as socket
import errno
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hwlease._base.descriptors import CloseOnForkFd, explain_exhaustion, fork_lock
from hwlease.errors import Shortage

_HEADER_BYTES = 4
"""Each message begins with its length, in this many bytes."""
_MAX_FDS = 16


class Channel(CloseOnForkFd):
    """One end of a socket pair that carries Python objects, and optionally file descriptors with them.

    A process that lacks the processes or descriptors to do its task sends a `Shortage`, and receiving that
    message raises it.
    """

    __slots__ = ()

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
            with self._socket() as end:
                sent = end.sendmsg([data], attached, socket.MSG_NOSIGNAL)
                if sent < len(data):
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
        return self._read_message(self._read(_HEADER_BYTES))

    def receive_with_fds(self) -> tuple[Any, list[int]]:
        """Like `receive`, but also return the descriptors that were sent, which the caller must close."""
        ancillary_size = socket.CMSG_LEN(4 * _MAX_FDS)
        try:
            with self._socket() as end:
                header, attached, flags, _ = end.recvmsg(
                    _HEADER_BYTES, ancillary_size, socket.MSG_CMSG_CLOEXEC
                )
        except ConnectionResetError:  # The other end was closed while it had unread messages.
            raise EOFError from None
        fds = [fd for _, _, rights in attached for fd in memoryview(rights).cast("i")]
        try:
            message = self._read_message(header + self._read(_HEADER_BYTES - len(header)))
            if flags & socket.MSG_CTRUNC:  # The kernel has dropped the descriptors that did not fit.
                explain_exhaustion(OSError(errno.EMFILE, os.strerror(errno.EMFILE)))
        except BaseException:
            for fd in fds:
                os.close(fd)
            raise
        return message, fds

    def _read_message(self, header: bytes) -> Any:
        message = pickle.loads(self._read(int.from_bytes(header, "big")))
        if isinstance(message, Shortage):
            raise message
        return message

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                more = os.read(self.fd, size - len(data))
            except ConnectionResetError:
                more = b""
            if not more:
                raise EOFError
            data += more
        return data

    @contextmanager
    def _socket(self) -> Iterator[socket.socket]:
        """Wrap the descriptor in a blocking socket object, and leave the descriptor open afterwards."""
        end = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, self.fd)
        try:
            if end.gettimeout() is not None:
                end.setblocking(True)
            yield end
        finally:
            end.detach()
