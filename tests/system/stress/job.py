"""job.py FOLDER GROUP SECONDS: use what the lease gives, and leave two descendants that go on using it.

The descendants ignore SIGTERM and close the lease's descriptors, and one is in a session of its own.
"""

import os
import signal
import sys
import time

from journal import Journal
from oracle import Oracle, Violation, amounts_in

GIVE_UP_S = 120


def use_the_lease(folder, group):
    try:
        Oracle(folder).enter(amounts_in(os.environ), group)
    except Violation as violation:
        Journal(folder).fail(str(violation))


def leave_behind(folder, group, detached):
    if os.fork():
        return
    try:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.closerange(3, 1024)
        if detached:
            os.setsid()
        if not (detached and os.fork()):
            use_the_lease(folder, group)
            time.sleep(GIVE_UP_S)
    finally:
        os._exit(0)


def main(folder, group, seconds):
    use_the_lease(folder, int(group))
    leave_behind(folder, int(group), detached=True)
    leave_behind(folder, int(group), detached=False)
    time.sleep(float(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
