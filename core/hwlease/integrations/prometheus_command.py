"""Export devices, leases, the queue and energy to Prometheus."""

from __future__ import annotations

import argparse
import os
import re
import signal
import sys
from typing import TYPE_CHECKING

from hwlease._base.messages import say
from hwlease.engine.pool import Meter
from hwlease.errors import Error, UsageError

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from hwlease.engine.pool import Window

EXAMPLE = "hwlease metrics --serve 9477"

LOOPBACK = "127.0.0.1"


def configure(parser: argparse.ArgumentParser) -> None:
    destination = parser.add_mutually_exclusive_group()
    destination.add_argument(
        "--output", metavar="FILE", help="replace FILE atomically, for node_exporter's textfile collector"
    )
    destination.add_argument(
        "--serve",
        metavar="[HOST:]PORT",
        help=f"serve HTTP until interrupted, with energy counters; on {LOOPBACK} unless HOST is given",
    )


def execute(args: argparse.Namespace) -> int:
    try:
        import prometheus_client
    except ImportError:
        raise Error(
            "`hwlease metrics` needs hwlease's `prometheus` extra: run `pip install prometheus-client`"
        ) from None
    if args.serve is not None:
        _serve(*_parse_address(args.serve))
    elif args.output is not None:
        _write(args.output)
    else:
        sys.stdout.buffer.write(prometheus_client.generate_latest(_registry()))
    return 0


def _registry(window: Window | None = None) -> CollectorRegistry:
    from prometheus_client import CollectorRegistry

    from hwlease.integrations.prometheus import Collector

    registry = CollectorRegistry()
    registry.register(Collector(window))
    return registry


def _write(file: str) -> None:
    from prometheus_client import write_to_textfile

    if os.path.exists(file or ".") and not os.path.isfile(file):
        raise UsageError(f"--output {file!r} is not a regular file; name one such as hwlease.prom")
    try:
        write_to_textfile(os.path.realpath(file), _registry())
    except OSError as error:
        raise Error(
            f"cannot write {file!r}: {error.strerror}; its folder must exist and be writable"
        ) from None


def _parse_address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:(?:\[([^\[\]]+)\]|([^:\[\]]*)):)?([0-9]{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise UsageError(f"--serve {text!r} is not an address; write 9477, 0.0.0.0:9477 or [::1]:9477")
    return found[1] or found[2] or LOOPBACK, int(found[3])


def _serve(host: str, port: int) -> None:
    from prometheus_client import start_http_server

    stop_signals = {signal.SIGINT, signal.SIGTERM}
    with Meter() as meter, meter.window() as window:
        signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
        try:
            server, _ = start_http_server(port, host, _registry(window))
        except (OSError, UnicodeError) as error:
            raise Error(
                f"cannot listen on port {port} of {host!r}: {getattr(error, 'strerror', None) or error}; "
                "give --serve another address"
            ) from None
        shown = f"[{host}]" if ":" in host else host
        say(f"serving http://{shown}:{server.server_port}/metrics")
        signal.sigwait(stop_signals)
        server.shutdown()
        server.server_close()
