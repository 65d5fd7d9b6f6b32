"""A job of four processes that share one flock, which is free again only when all four are gone.

family.py LOCK [stubborn]    start them and print their pids; stubborn ones ignore SIGTERM
family.py LOCK check         exit 0 if the lock is free
"""

import fcntl
import os
import signal
import subprocess
import sys

path, *mode = sys.argv[1:]
lock = os.open(path, os.O_RDWR | os.O_CREAT)
fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
if mode == ["check"]:
    sys.exit()
if mode == ["stubborn"]:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def idle():
    """Close the lease's descriptors and sleep, so that only the supervisors hold the lease for us."""
    os.closerange(lock + 1, 1024)
    signal.alarm(90)
    while True:
        signal.pause()


if (forked := os.fork()) == 0:
    idle()
reader, writer = os.pipe()
if (middle := os.fork()) == 0:
    os.setsid()
    if os.fork() == 0:
        os.write(writer, str(os.getpid()).encode())
        idle()
    os._exit(0)
os.waitpid(middle, 0)
detached = subprocess.Popen(["sleep", "90"], start_new_session=True, pass_fds=[lock])
print(os.getppid(), os.getpid(), forked, os.read(reader, 20).decode(), detached.pid, flush=True)
sys.stdin.read()
os._exit(3)
