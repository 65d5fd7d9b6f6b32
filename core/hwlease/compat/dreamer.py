"""A drop-in for DreamerV3's `embodied.core.clock`."""

from __future__ import annotations

from datetime import timedelta

from hwlease.errors import Error, UsageError
from hwlease.features import clocks
from hwlease.features.clocks import LocalClock
from hwlease.features.clocks.clock import DEFAULT_TIMEOUT_S, checked_timeout
from hwlease.features.clocks.portal_transport import ClockServer, PortalTransport

__all__ = ["GlobalClock", "LocalClock", "setup"]

_transport: PortalTransport | None = None


def setup(
    is_server: bool,
    replica: int,
    replicas: int,
    port: int | str,
    addr: str,
    *,
    timeout: float | str | timedelta = DEFAULT_TIMEOUT_S,
) -> None:
    """Connect this replica's clocks to the other replicas'. With one replica, do nothing.

    portal does not authenticate, so the server listens only on the host that `addr` names, unless `port` or
    `portal.setup(host=...)` names another.

    Args:
        is_server: Whether this replica starts the clock server. Exactly one must.
        replica: This replica's number, counted from 0.
        replicas: The number of replicas.
        port: The port that the server listens on. With `0.0.0.0:2222` it listens on every interface.
        addr: The server's address, as in `node1:2222`.
        timeout: How long to wait for the server, in seconds or as a duration.

    Raises:
        UsageError: An argument is not valid.
        Timeout: No server answered within `timeout`.
        Error: The clocks are already connected, portal is not installed, or the server cannot listen.
    """
    global _transport
    if _transport is not None:
        raise Error("setup() has already connected this process's clocks; call it once")
    if replicas <= 1:
        return
    if not 0 <= replica < replicas:
        raise UsageError(f"replica={replica!r} is out of range; number {replicas} replicas from 0")
    timeout = checked_timeout(timeout)
    _check_port("addr", addr)
    if is_server:
        _check_port("port", port)
        ClockServer(port, addr, int(replicas))
    _transport = PortalTransport(addr, int(replica), int(replicas), timeout)


def _check_port(argument: str, value: int | str) -> None:
    # portal would only find a bad port in its own thread, where an error ends the whole process.
    port = str(value).rpartition(":")[2]
    if "://" in str(value) or not port.isdecimal() or not 0 < int(port) < 65536:
        raise UsageError(f"{argument}={value!r} is not understood; write PORT or HOST:PORT, as in node1:2222")


class GlobalClock(clocks.GlobalClock):
    """A `hwlease.GlobalClock` across the replicas that `setup()` has connected.

    It takes the arguments of `hwlease.GlobalClock`, apart from `transport`. If `setup()` has connected no
    replicas, the clock uses the default transport.
    """

    def __init__(
        self,
        every: float | str | timedelta,
        first: bool = False,
        *,
        timeout: float | str | timedelta = DEFAULT_TIMEOUT_S,
    ) -> None:
        super().__init__(every, first, transport=_transport, timeout=timeout)
