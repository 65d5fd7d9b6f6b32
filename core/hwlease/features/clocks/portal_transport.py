"""The clocks' transport over the portal library, for the DreamerV3 drop-in.

One replica runs a server, which collects a message from every replica and sends their OR back to all. This
uses portal's sockets, because portal resends a remote call after a reconnect, and it would count twice.
"""

from __future__ import annotations

import atexit
import errno
import functools
import ipaddress
import json
import operator
import threading
import time
from typing import Any

from hwlease._base.messages import say
from hwlease.errors import Error, Timeout
from hwlease.features.clocks.protocol import Integers

# A wait for a message stops this often to check whether the other side has disconnected.
_POLL_S = 0.1
_CLOSE_TIMEOUT_S = 5.0


def _portal() -> Any:
    try:
        import portal
    except ImportError as error:
        raise Error(f"clocks on several replicas need portal: `pip install portal` ({error})") from error
    return portal


def _host_to_listen_on(port: int | str, address: str) -> str:
    """Return the host that `port` or `portal.setup(host=...)` names, or else the host in `address`."""
    settings = _portal().contextlib.context
    if chosen := str(port).rpartition(":")[0] or settings.serverkw.get("host"):
        return str(chosen)
    # Resolve the host as portal's client does, so that the server listens where the clients connect.
    host, _, number = str(address).rpartition(":")
    host = host or ("::1" if settings.serverkw.get("ipv6") else "127.0.0.1")
    return str(settings.resolver((host, number))[0]) if settings.resolver else host


class ClockServer:
    """The server that combines the replicas' messages. It runs in a thread until the process exits.

    Args:
        port: The port to listen on, or `HOST:PORT`.
        address: The address that the replicas connect to.
        replicas: The number of replicas.
    """

    def __init__(self, port: int | str, address: str, replicas: int) -> None:
        host, number = _host_to_listen_on(port, address), str(port).rpartition(":")[2]
        elsewhere = f'to listen on another address of this host, pass port="ADDRESS:{number}"'
        try:
            self._socket = _portal().ServerSocket(int(number), "ClockHub", host=host, logging=False)
        except OSError as error:
            fix = "choose another port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else elsewhere
            raise Error(
                f"the clock server cannot listen on port {number} of {host} ({error}); {fix}"
            ) from error
        bound = self._socket.sock.getsockname()[0]
        if ipaddress.ip_address(bound).is_loopback and host not in (bound, "localhost"):
            # Debian's /etc/hosts gives a host's own name the address 127.0.1.1.
            say(f"{host} is {bound} here, so other hosts cannot reach the clock server; {elsewhere}")
        self._replicas = replicas
        self._addresses: dict[int, object] = {}
        self._waiting: dict[object, list[int]] = {}
        self._fault: str | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="ClockHub", daemon=True)
        self._thread.start()
        atexit.register(self._close)

    def _serve(self) -> None:
        while not self._closing:
            try:
                self._receive(*self._socket.recv(_POLL_S))
            except TimeoutError:
                self._check_connections()
            if self._fault:
                self._answer(self._fault)
            elif len(self._waiting) == self._replicas:
                columns = zip(*self._waiting.values(), strict=False)
                self._answer([functools.reduce(operator.or_, column) for column in columns])

    def _receive(self, address: object, message: bytes) -> None:
        try:
            replica, replicas, *values = map(int, json.loads(bytes(message)))
        except (ValueError, TypeError, OverflowError):
            # This is not a clock's message. Another portal client has probably been given the wrong port.
            return
        self._waiting[address] = values
        if replicas != self._replicas:
            self._fault = (
                f"replica {replica} was set up with {replicas} replicas, the server with {self._replicas}"
            )
        elif self._addresses.setdefault(replica, address) != address:
            self._fault = f"two processes were set up as replica {replica}"

    def _check_connections(self) -> None:
        connected = set(self._socket.connections)
        for replica, address in self._addresses.items():
            if address not in connected:
                self._fault = self._fault or f"replica {replica} has gone"

    def _answer(self, answer: list[int] | str) -> None:
        for address in self._waiting:
            self._socket.send(address, json.dumps(answer).encode())
        self._waiting.clear()

    def _close(self) -> None:
        """Finish sending before the process exits, since other replicas may still await their last answer."""
        self._closing = True
        self._thread.join(_CLOSE_TIMEOUT_S)
        self._socket.close(_CLOSE_TIMEOUT_S)


class PortalTransport:
    """One replica's connection to the `ClockServer`."""

    def __init__(self, address: str, replica: int, replicas: int, timeout: float) -> None:
        self._identity = [replica, replicas]
        self._socket = _portal().ClientSocket(address, "Clock", autoconn=False, logging=False)
        if not self._socket.connect(timeout):
            self._socket.close(_CLOSE_TIMEOUT_S)
            raise Timeout(
                f"no clock server answered at {address} within {timeout:g} s; "
                "check the address, and that one replica has is_server=True"
            )
        atexit.register(self._socket.close, _CLOSE_TIMEOUT_S)

    def __call__(self, values: Integers, timeout: float) -> list[int]:
        deadline = time.monotonic() + timeout
        if connected := self._socket.connected:
            self._socket.send(json.dumps([*self._identity, *values]).encode())
        while connected:
            # Check the connection before receiving, so that the loop tries once more after a disconnect. The
            # server may have sent its answer just before it exited.
            connected = self._socket.connected
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            try:
                answer: list[int] | str = json.loads(bytes(self._socket.recv(min(left, _POLL_S))))
            except TimeoutError:
                continue
            if isinstance(answer, str):
                raise ConnectionError(answer)
            return answer
        raise ConnectionError("the replica that serves the clocks has gone")
