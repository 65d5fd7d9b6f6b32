"""Running a vendor's tool, which may hang."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hwlease._base.children import raising_shortage


@raising_shortage()
def run_tool(argv: Sequence[str], environ: Mapping[str, str], seconds: float) -> tuple[str, str, int]:
    """Run a tool and return its stdout, stderr and exit status.

    Raise `TimeoutError` if it runs for longer than `seconds`, and `OSError` if it cannot be started.
    """
    process = subprocess.Popen(
        argv, env=environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        stdout, stderr = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        # SIGKILL does not end a tool that is stuck inside the driver, so wait for it only briefly.
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=0.1)
        raise TimeoutError from None
    return _text(stdout), _text(stderr), process.returncode


def _text(data: bytes) -> str:
    return data.decode(errors="replace").replace("\r\n", "\n")
