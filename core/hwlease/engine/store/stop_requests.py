"""Stop requests that say who asked, and why.

A stop request is a directory that belongs to the job's user. Earlier releases check only that it exists. Who
asked and why is encoded in the names of the files inside (see `record_folders`), so a request can be written
even when a job has filled the store's file system. Other users can neither read nor change the directory.
"""

from __future__ import annotations

import json
import os
import stat
from contextlib import suppress
from typing import NamedTuple

from hwlease._base.messages import printable
from hwlease.engine.store import record_folders
from hwlease.engine.store.directory import DRAFT, STOP, Store, new_id, user_name
from hwlease.errors import Error, UsageError

LONGEST_REASON = 500


class StopRequest(NamedTuple):
    """The name of the user who asked for a stop, and the reason that was given."""

    stopped_by: str
    reason: str | None = None

    @classmethod
    def of_this_user(cls, typed_reason: str = "") -> StopRequest:
        """Return a request whose reason is one line that is safe to print. Raises `UsageError`."""
        reason = printable(" ".join(typed_reason.split()))
        if len(reason) > LONGEST_REASON:
            raise UsageError(
                f"the reason has {len(reason)} characters; shorten it to {LONGEST_REASON} or fewer"
            )
        return cls(user_name(os.geteuid()), reason or None)

    @property
    def is_from_another_user(self) -> bool:
        return self.stopped_by != user_name(os.geteuid())

    def describe(self) -> str:
        """Return words such as `by root (maintenance)`."""
        return f"by {self.stopped_by} ({self.reason})" if self.reason else f"by {self.stopped_by}"


def read_stop_request(store: Store, job_id: str) -> StopRequest | None:
    """Return the request that this user's job, waiter or batch must obey, if there is one."""
    if not store.is_asked_to_stop(job_id):
        return None
    fields, uid = store.read(STOP + job_id) or ({}, None)
    status = store.stat(STOP + job_id)
    # An earlier release makes an empty directory, in which a loose umask could let anyone forge the files. So
    # trust the contents only if nobody else can write there.
    is_private = uid == os.geteuid() and status and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    # Check the id too, because the store's owner could rename one job's stop request to another job's id.
    if not is_private or fields.get("id") != job_id:
        fields = {}
    return StopRequest(_text(fields.get("by")) or user_name(os.geteuid()), _text(fields.get("reason")))


def _text(value: object) -> str | None:
    is_valid = isinstance(value, str) and len(value) <= LONGEST_REASON and printable(value) == value
    return str(value) if is_valid and value else None


def place_stop_request(store: Store, job_id: str, uid: int, request: StopRequest) -> None:
    """Ask a job, waiter or batch of the user `uid` to stop, unless it has been asked. Raises `Error`.

    Only root can ask for another user. If the store is missing, nothing happens: the job's supervisor creates
    the store again within a second, and the caller must then repeat the call.
    """
    if is_placed(store, job_id, uid):
        return
    # Write a draft and rename it, so that the job never sees a request that does not yet say who asked.
    draft = DRAFT + new_id()
    text = json.dumps({"id": job_id, "by": request.stopped_by, "reason": request.reason})
    try:
        record_folders.write(f"{store.path}/{draft}", text, is_private=True)
        if uid != os.geteuid():
            _give_away(f"{store.path}/{draft}", text, uid)
        store.rename(draft, STOP + job_id)
    except FileNotFoundError:
        pass
    except OSError as error:
        if not is_placed(store, job_id, uid):
            store.fail(error)
    finally:
        store.remove(draft)


def is_placed(store: Store, job_id: str, uid: int) -> bool:
    """Return whether the job already has a valid stop request, which is a directory that `uid` owns.

    Any other file with the request's name is removed. Raises `Error` if this user may not remove it.
    """
    name = STOP + job_id
    if (found := store.stat(name)) is None:
        return False
    if stat.S_ISDIR(found.st_mode) and found.st_uid == uid:
        return True
    # Rename the other file before removing it. That frees the name even for a directory that we cannot empty.
    aside = DRAFT + new_id()
    try:
        with suppress(FileNotFoundError):
            store.rename(name, aside)
    except OSError:
        raise Error(
            f"cannot ask {job_id} to stop: {store.path}/{name} is in the way; "
            f"have {user_name(found.st_uid)} or root remove it"
        ) from None
    store.remove(aside)
    return False


def _give_away(path: str, text: str, uid: int) -> None:
    """Make `uid` the owner of the stop request that root has written, since a job obeys only its own user."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        # Check that this is still our draft. The store's owner could have swapped in another of root's
        # directories, which root would then give away.
        if os.fstat(fd).st_uid != os.geteuid() or record_folders.read(fd) != text.encode():
            raise ValueError("the request was replaced")
        os.fchown(fd, uid, -1)
    except (OSError, ValueError) as error:
        raise Error(
            f"cannot make a stop request for {user_name(uid)}: {error}; run `hwlease stop` as that user"
        ) from None
    finally:
        os.close(fd)
