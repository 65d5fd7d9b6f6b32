"""Reading drains and limits only from files that the owner of the lab's folder, or root, has written."""

from __future__ import annotations

import os
import stat

from hwlease import toolkit

_LARGEST_FILE_MIB = 1


class Ignored(Exception):
    """A file cannot be used. The message names it, and gives the cause and the fix."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(f"{path} is ignored, because {why}")


def read_trusted(folder: str, path: str) -> str | None:
    """Return the text of a file in the lab's folder, or None if there is no such file. Raises `Ignored`."""
    try:
        # The path may be a symbolic link to a file that is kept elsewhere. So check who could have written
        # the link here, and who could have written the opened file below.
        check_writers(folder, path, os.lstat(path))
        with open(path, encoding="utf-8-sig", errors="replace", opener=_open_without_waiting) as file:
            status = os.fstat(file.fileno())
            check_writers(folder, path, status)
            if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_FILE_MIB << 20:
                raise Ignored(path, f"it is not a regular file of at most {_LARGEST_FILE_MIB} MiB")
            return file.read()
    except FileNotFoundError:
        if os.path.islink(path):
            raise Ignored(path, "it is a link to a file that does not exist") from None
        return None
    except PermissionError:
        fix = f"run `chmod a+r {path}`" if os.path.lexists(path) else "run `hwlease lab init` again"
        raise Ignored(path, f"you may not read it; its owner can {fix}") from None
    except OSError as error:
        raise Ignored(path, f"it cannot be read ({error.strerror})") from None


def check_writers(folder: str, path: str, status: os.stat_result) -> None:
    """Raise `Ignored` if anyone but root and the owner of the lab's folder could have written a file."""
    if status.st_uid not in (0, owner := os.stat(folder).st_uid):
        author, expected = toolkit.user_name(status.st_uid), toolkit.user_name(owner)
        raise Ignored(path, f"{author} owns it; if it is right, run `chown -h {expected} {path}`")
    # Write permission for the group is accepted if the gid equals the owner's uid. Many systems give each
    # user such a private group, and make the user's new files writable by it.
    others = stat.S_IWOTH if status.st_gid == status.st_uid else stat.S_IWOTH | stat.S_IWGRP
    if status.st_mode & others and not stat.S_ISLNK(status.st_mode):
        raise Ignored(path, f"other users can write it; if it is right, run `chmod go-w {path}`")


def _open_without_waiting(path: str, flags: int) -> int:
    """Open a file so that a FIFO in its place cannot block the caller."""
    return os.open(path, flags | os.O_NONBLOCK)
