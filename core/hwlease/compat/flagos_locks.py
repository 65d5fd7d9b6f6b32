"""FlagOS's lock files: a pid line, then a time line. They only keep its old programs and ours apart."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from hwlease._base.procfs import read_process
from hwlease.errors import Error

_BEING_WRITTEN_S = 0.02


class LockFile:
    def __init__(self, folder: str, name: str) -> None:
        self._folder = folder
        self.path = os.path.join(folder, f"gpu_{name.replace('/', '_')}.lock")

    def is_held(self) -> bool:
        try:
            pid = self._pid()
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # as another user's may be, under a strict umask
            return True
        return pid is not None and _is_alive(pid)

    def _pid(self) -> int | None:
        fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            if not (text := os.read(fd, 256)):
                time.sleep(_BEING_WRITTEN_S)  # an old program creates the file first, and then fills it
                text = os.read(fd, 256)
        finally:
            os.close(fd)
        first = text.strip().partition(b"\n")[0].strip()
        return int(first) if first.isdigit() and 0 < int(first) < 2**31 else None

    def take(self) -> bool:
        """Call it while holding the device's lease, so that only an old program can be racing."""
        if self.is_held():
            return False
        with suppress(OSError):  # whatever is wrong shows again below
            os.makedirs(self._folder, exist_ok=True)
            os.unlink(self.path)
        try:
            with open(self.path, "x") as file:
                file.write(f"{os.getpid()}\n{time.time()}\n")
                file.flush()
                os.fchmod(file.fileno(), 0o644)  # old programs take one that they cannot read for stale
        except FileExistsError:
            return False
        except OSError as error:
            raise Error(f"cannot write {self.path}: {error.strerror}; choose another lock_dir") from None
        return True

    def give_up(self) -> None:
        """Unless an old program has replaced it with its own."""
        with suppress(OSError):
            if self._pid() == os.getpid():
                os.unlink(self.path)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # another user's
        pass
    return not ((process := read_process(pid)) and process.zombie)
