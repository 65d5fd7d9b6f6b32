"""Where a user's files go, and writing files so that a crash cannot leave one half written."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Mapping
from contextlib import suppress

from hwlease.errors import UsageError


def user_folder(environ: Mapping[str, str], variable: str, default: str) -> str | None:
    """Return hwlease's folder under an XDG variable, or else under `default` in the user's home folder.

    Under `sudo -E`, HOME and the XDG variables still name the calling user's folders, and that user could not
    change files that root created there. So a folder that another user owns is skipped, and the home folder
    is taken from the password database instead. Return None if the database has no home folder either.
    """
    home = environ.get("HOME", "")
    for base in (environ.get(variable, ""), os.path.join(home, default)):
        # The XDG specification says that a relative path is to be ignored.
        if os.path.isabs(base) and not _is_another_users(folder := os.path.join(base, "hwlease"), home):
            return folder
    home = _home_in_password_database()
    return os.path.join(home, default, "hwlease") if os.path.isabs(home) else None


def _is_another_users(path: str, home: str) -> bool:
    if not hasattr(os, "geteuid"):
        return False
    # An ordinary user may point an XDG variable at a shared folder that a colleague owns. So the owner is
    # checked only for root, and for a path inside HOME.
    return (os.geteuid() == 0 or path.startswith(os.path.join(home or "~", ""))) and bool(other_owner(path))


def _home_in_password_database() -> str:
    with suppress(ImportError, KeyError):
        import pwd

        return pwd.getpwuid(os.geteuid()).pw_dir
    return ""


def other_owner(path: str) -> tuple[int, int] | None:
    """Return the uid and gid of a path's owner, or None if the owner is this user or root.

    If the path does not exist, the nearest existing folder above it is examined. A folder with the sticky
    bit, such as /tmp, is meant for all users, so it also gives None.
    """
    while not os.path.exists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    status = os.stat(path)
    if status.st_uid in (0, os.geteuid()) or status.st_mode & stat.S_ISVTX:
        return None
    return status.st_uid, status.st_gid


def make_folders(path: str, mode: int) -> list[str]:
    """Create a folder and its missing parents with this mode, whatever the umask. Return the new folders."""
    if os.path.isdir(path):
        return []
    created = make_folders(os.path.dirname(path), mode)
    try:
        os.mkdir(path, mode)
    except FileExistsError:
        return created
    # The umask may have removed bits of `mode`. Add them to the actual mode rather than replace it, to keep
    # the set-group-id bit that the folder may have inherited from a group's folder.
    if (actual := stat.S_IMODE(os.stat(path).st_mode)) & mode != mode:
        os.chmod(path, actual | mode)
    return [*created, path]


def absolute(path: str | os.PathLike[str], *, follow_links: bool = False) -> str:
    """Return an absolute path. A relative path raises `UsageError` if the working folder is deleted."""
    try:
        return os.path.realpath(path) if follow_links else os.path.abspath(path)
    except FileNotFoundError:
        raise UsageError("the working folder has been deleted; change to a folder that exists") from None


def write_atomically(path: str, text: str, *, mode: int = 0o666, sync: bool = False) -> None:
    """Replace a file in one step, so that a reader sees either its old text or its new text.

    Args:
        path: The file to create or replace.
        text: Its new text.
        mode: Its permissions, before the umask is applied.
        sync: Whether to wait until the text is on the disk.

    Raises:
        OSError: The file cannot be written. It is then left as it was.
    """
    draft = os.path.join(os.path.dirname(path), f".hwlease-{os.urandom(6).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="utf-8") as file:
            file.write(text)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def append_json_line(fd: int, record: Mapping[str, object]) -> None:
    """Append a record to a file of JSON lines. `fd` must be open for reading and for appending.

    If a crash cut the last line short, the record starts on a new line. The record goes out in one `write`
    call, so the lines of concurrent writers never mix. If the disk is full, `write` stores only a part of
    the line, and writing the remainder raises `OSError`.
    """
    size = os.fstat(fd).st_size
    is_cut_short = size > 0 and os.pread(fd, 1, size - 1) != b"\n"
    data = (b"\n" if is_cut_short else b"") + json.dumps(record).encode() + b"\n"
    while data:
        data = data[os.write(fd, data) :]
