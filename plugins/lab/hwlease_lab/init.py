"""`hwlease lab init`, which makes the lab's folder.

A second run repairs the permissions and checks the limits.
"""

from __future__ import annotations

import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path

import hwlease
from hwlease import toolkit
from hwlease_lab import DEFAULT_FOLDER
from hwlease_lab.limits_file import TEMPLATE, read_limits

_SUBFOLDERS = {"usage": 0o1777, "drains": 0o755}
"""Anyone may create a file in `usage`, and its sticky bit lets only that user delete or replace the file."""


def init(folder: str) -> None:
    try:
        _make_folder(Path(folder))
    except OSError as error:
        is_denied = isinstance(error, PermissionError) and os.geteuid() != 0
        fix = "run `sudo hwlease lab init`" if is_denied else "set HWLEASE_LAB_DIR to another folder"
        raise hwlease.UsageError(
            f"cannot set up {error.filename or folder}: {error.strerror}; {fix}"
        ) from None
    toolkit.say(f"the lab is set up; its limits are in {folder}/limits.toml")
    if folder != os.environ.get("HWLEASE_SYSROOT", "").rstrip("/") + DEFAULT_FOLDER:
        toolkit.say(f"it applies to those who set HWLEASE_LAB_DIR={folder}, as in /etc/environment")
    for above in (Path(folder), *Path(folder).parents):
        if not above.stat().st_mode & stat.S_IXOTH:
            toolkit.say(f"it does not apply to users who cannot enter {above}")
            break
    for user in read_limits(folder, toolkit.say):
        if user and not user.isdecimal() and not _exists(user):
            toolkit.say(f"limits.toml has limits for {user!r}, but there is no such user; check the spelling")


def _make_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    status = folder.stat()
    _require_own(folder, status)
    # Change the folder's permissions only if it belongs to the lab. HWLEASE_LAB_DIR may name a folder with
    # another use, such as /tmp.
    is_ours = (folder / "drains").exists() or set(os.listdir(folder)) <= {"limits.toml", "usage"}
    if is_ours and not status.st_mode & stat.S_ISVTX:
        folder.chmod(0o755)
    with suppress(FileExistsError), open(folder / "limits.toml", "x", encoding="utf-8") as file:
        file.write(TEMPLATE)
    for name, mode in _SUBFOLDERS.items():
        (folder / name).mkdir(exist_ok=True)
        _require_own(folder / name, (folder / name).lstat())
        (folder / name).chmod(mode)
    # Make the limits and the drains readable by everyone. A file that root copied in under the umask 077
    # would look fine to root, but other users could not read it, so it would not apply to them.
    for path in (folder / "limits.toml", *folder.glob("drains/*.json")):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid():
            path.chmod(stat.S_IMODE(status.st_mode) | 0o444)


def _require_own(path: Path, status: os.stat_result) -> None:
    """Refuse a folder that another user made first, since that user could then set drains and limits."""
    if status.st_uid != os.geteuid():
        owner = toolkit.user_name(status.st_uid)
        fix = "use sudo" if status.st_uid == 0 else f"run this as {owner}, or change its owner with chown"
        raise hwlease.UsageError(f"{path} belongs to {owner}; {fix}")


def _exists(user: str) -> bool:
    try:
        return bool(pwd.getpwnam(user))
    except (KeyError, ValueError):
        return False
