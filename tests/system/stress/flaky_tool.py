"""flaky_tool.py FOLDER: a vendor's tool that is slow and fails at random. It prints each device's processes.

It looks at the devices before its delay, so what it prints is always out of date.
"""

import json
import os
import random
import signal
import sys
import time

from journal import Journal
from oracle import DEVICES, Oracle

TOOL_EVENTS = ("tool calls", "tool errors", "tool crashes", "cut-off reports", "calls in an outage")

_DELAYS_S = (0.05, 0.05, 0.1, 0.2, 0.7)
"""hwlease keeps a reading for longer if it took over half a second, so both cases occur."""
_OUTAGE_S, _OUTAGE_EVERY_S = 5, 30


def main(folder):
    oracle, journal = Oracle(folder), Journal(folder, TOOL_EVENTS)
    journal.count("tool calls")
    report = json.dumps([sorted(set(oracle.others(f"sim-{n}").values())) for n in range(DEVICES)])
    time.sleep(random.choice(_DELAYS_S))
    [fault] = random.choices([None, "tool errors", "tool crashes", "cut-off reports"], [85, 9, 3, 3])
    if time.monotonic() % _OUTAGE_EVERY_S < _OUTAGE_S:
        fault = "calls in an outage"
    if fault:
        journal.count(fault)
    if fault == "tool crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault in ("tool errors", "calls in an outage"):
        sys.exit("the driver does not answer")
    print(report[: len(report) // 2] if fault else report)


if __name__ == "__main__":
    main(*sys.argv[1:])
