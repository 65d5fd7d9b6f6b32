"""A batch's log folder: a log for each job, and `results.jsonl`, which is only ever appended to.

The batch locks `results.jsonl`, which keeps a second batch out of the folder. Each log is locked through the
descriptor that the job and its supervisors write to, so a later batch can tell that the job is still running.
The kernel releases both kinds of lock when their last holder dies.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, BinaryIO

from hwlease._base.descriptors import explain_exhaustion
from hwlease._base.files import append_json_line
from hwlease._base.messages import printable
from hwlease._base.units import utc_timestamp
from hwlease.engine.pool import Report, is_success
from hwlease.errors import Error, UsageError
from hwlease.features.batch.numbering import Numbering
from hwlease.features.batch.plan import Plan
from hwlease.features.batch.sweep import SWEEP_FILE
from hwlease.features.batch.tasks import Attempt, Identity, Task, digest_of, portable

RESULTS_FILE = "results.jsonl"
SCHEMA = 1

_LOG_NAME = re.compile(r"([0-9]{4,9})-([0-9a-f]{8})\.log")


class EarlierResults:
    """The results that earlier batches recorded in a log folder, which tell `--resume` what to skip."""

    def __init__(self) -> None:
        self.succeeded: set[Identity] = set()
        self.attempts: dict[Identity, int] = {}
        """The number of the last attempt of each task that has not succeeded."""
        self.damaged_lines = 0
        self._succeeded_numbers: set[int] = set()
        self._started: dict[int, str] = {}
        """For each job number that has not succeeded, the short digest of the last command to have it."""

    @classmethod
    def read(cls, folder: str) -> EarlierResults:
        """Read a folder's results, if it has any. Damaged lines are counted and skipped."""
        earlier, path = cls(), os.path.join(folder, RESULTS_FILE)
        try:
            with suppress(FileNotFoundError), open(path, "rb") as file:
                earlier._add_lines(file, path)
                earlier._add_logs(folder)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        return earlier

    def _add_lines(self, lines: Iterable[bytes], path: str) -> None:
        # Other programs also write a results.jsonl. Its lines are then JSON objects that lack hwlease's keys.
        foreign = False
        for line in filter(bytes.strip, lines):
            try:
                self._add_result(json.loads(line), path)
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                self.damaged_lines += 1
                foreign |= isinstance(error, KeyError)
        if foreign and not (self.succeeded or self.attempts):
            raise UsageError(f"{path} was not written by `hwlease batch`; give another folder with --logs")

    def _add_result(self, result: dict[str, Any], path: str) -> None:
        if result["schema"] > SCHEMA:
            raise Error(
                f"{path} has format {result['schema']}; this release reads up to {SCHEMA}: upgrade hwlease"
            )
        command, number = result.get("template") or result["command"], int(result["job"])
        identity = Identity(digest_of(command, result["line"]), result["repeat"])
        if is_success(result["ended"], result["exit_code"]):
            self.succeeded.add(identity)
            self.attempts.pop(identity, None)
            self._succeeded_numbers.add(number)
        else:
            self.attempts[identity] = int(result["attempt"])
            self._started[number] = identity.short_digest

    def _add_logs(self, folder: str) -> None:
        """Find the numbers of unfinished jobs in the logs' names, since a killed job may have no result."""
        with os.scandir(folder) as entries:
            logs = [
                (entry.stat(follow_symlinks=False).st_mtime_ns, int(found[1]), found[2])
                for entry in entries
                if (found := _LOG_NAME.fullmatch(entry.name)) and int(found[1]) not in self._succeeded_numbers
            ]
        self._started |= {number: digest for _, number, digest in sorted(logs)}

    def remaining(self, plan: Plan) -> Iterator[Task]:
        """Yield the tasks that have not succeeded yet, ready to run."""
        numbering = Numbering(self._succeeded_numbers, self._started, self._not_done(plan))
        return (plan.numbered(task, numbering.number_for(task)) for task in self._not_done(plan))

    def _not_done(self, plan: Plan) -> Iterator[Task]:
        return (task for task in plan.tasks() if task.identity not in self.succeeded)

    def done(self, plan: Plan) -> Iterator[Task]:
        """Yield the tasks that have succeeded before. Without earlier results, this hashes no command."""
        tasks = (task for task in plan.tasks() if task.identity in self.succeeded)
        return islice(tasks, len(self.succeeded))

    def count_done(self, plan: Plan) -> int:
        return sum(1 for _ in self.done(plan))


class ResultsFolder:
    """A log folder that is open for writing. No other batch can use it until `close()`."""

    def __init__(self, folder: str) -> None:
        self.folder, self.path = folder, os.path.join(folder, RESULTS_FILE)
        self.was_deleted = False
        """Whether the results were deleted while the batch ran, and had to be written again."""
        self._unsynced, self._sweep_json = False, ""
        try:
            self._fd = self._open_and_lock()
        except OSError as error:
            raise UsageError(
                f"cannot keep results in {folder!r}: {error.strerror}; give another folder with --logs"
            ) from None

    def _open_and_lock(self) -> int:
        # If a file has the folder's name, `os.open` gives the clearer error: "Not a directory".
        with suppress(FileExistsError):
            os.makedirs(self.folder)
        fd = _open_private(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
        try:
            with _explain_errors(f"lock {self.path}"):
                if not _try_to_lock(fd):
                    raise UsageError(
                        f"another batch is using {self.folder}; let it end, "
                        "or give another folder with --logs"
                    )
        except BaseException:
            os.close(fd)
            raise
        for folder in (self.folder, os.path.join(self.folder, os.pardir)):
            _sync_folder(folder)
        return fd

    @property
    def is_empty(self) -> bool:
        return not os.fstat(self._fd).st_size

    def write_sweep(self, sweep_json: str) -> None:
        """Record which sweep the results belong to."""
        self._sweep_json, path = sweep_json, os.path.join(self.folder, SWEEP_FILE)
        with _explain_errors(f"write {path}"):
            with open(f"{path}.new", "w", encoding="ascii") as file:
                file.write(sweep_json)
            os.replace(file.name, path)

    def _restore_if_deleted(self) -> None:
        """Write the results again if their file was deleted. The old descriptor can still read them."""
        with _explain_errors(f"write {self.path}"):
            with suppress(FileNotFoundError):
                if os.path.samestat(os.stat(self.path), os.fstat(self._fd)):
                    return
            self._fd, old_fd = self._open_and_lock(), self._fd
            with open(old_fd, "rb") as old, open(self._fd, "ab", closefd=False) as new:
                # The new file is not empty if an editor has replaced the old one with a copy. Keep the copy
                # as it is, and append to it from now on.
                if self.is_empty:
                    self.was_deleted = self._unsynced = True
                    old.seek(0)
                    shutil.copyfileobj(old, new)
        self.write_sweep(self._sweep_json)

    def close(self) -> None:
        os.close(self._fd)

    def wait_for_earlier_jobs(self, on_wait: Callable[[str], None]) -> None:
        """Wait until no job of an earlier batch is running, and call `on_wait` with each running job's log.

        After a batch is killed, its jobs have their grace period to exit. A resumed job must not run beside
        its earlier copy, which may be saving a checkpoint.
        """
        with os.scandir(self.folder) as entries:
            for entry in entries:
                if entry.name.endswith(".log") and entry.name[0].isdigit() and entry.is_file():
                    with suppress(FileNotFoundError, PermissionError), open(entry, "r+b", 0) as log:
                        if not _try_to_lock(log.fileno()):
                            on_wait(entry.path)
                            fcntl.flock(log, fcntl.LOCK_EX)

    def log_path(self, task: Task) -> str:
        return os.path.join(self.folder, task.log_name)

    def failure_file(self, task: Task) -> str:
        """Return the path of the file in which a running job's shell notes that a pipeline has failed."""
        return f"{self.log_path(task)}.failed"

    def _remove_failure_file(self, task: Task) -> None:
        with suppress(OSError):
            os.unlink(self.failure_file(task))

    @contextmanager
    def log(self, task: Task, attempt: int) -> Iterator[BinaryIO]:
        """Open and lock a task's log. New output goes after that of any earlier attempt."""
        self._restore_if_deleted()
        self._remove_failure_file(task)
        path = self.log_path(task)
        with _explain_errors(f"write {path}"):
            log = open(path, "a+b", buffering=0, opener=_open_private)  # noqa: SIM115
        with log:
            with _explain_errors(f"write {path}"):
                fcntl.flock(log, fcntl.LOCK_SH)
                if log.tell():
                    log.write(f"\nhwlease: attempt {attempt}, {utc_timestamp()}\n".encode())
            yield log

    def log_not_started(self, attempt: Attempt, error: Error) -> Report:
        """Write to the log why a job did not start, and return a report for the job."""
        with suppress(OSError, Error), self.log(attempt.task, attempt.number) as log:
            log.write(f"hwlease: {printable(str(error))}\n".encode())
        return Report(command=attempt.task.command, exit_code=error.exit_code, name=attempt.task.name)

    def append(self, task: Task, attempt: int, report: Report) -> None:
        """Record an attempt. The record survives a kill at once, and a power cut only after `sync()`."""
        result = report.to_dict() | {
            "schema": SCHEMA,
            "command": [portable(word) for word in task.command],
            "job": task.number,
            "line": task.line,
            "repeat": task.identity.repeat,
            "attempt": attempt,
            "log": task.log_name,
        }
        if task.template:
            result["template"] = [portable(word) for word in task.template]
        with _explain_errors(f"write {self.path}"):
            self._unsynced = True
            self._restore_if_deleted()
            append_json_line(self._fd, result)
        self._remove_failure_file(task)

    def sync(self) -> None:
        """Flush any new results to the disk."""
        if self._unsynced:
            self._unsynced = False
            with _explain_errors(f"write {self.path}"):
                os.fdatasync(self._fd)


def _open_private(path: str, flags: int) -> int:
    """Open a file, and make a new file readable by its owner alone.

    A command can hold a token. The results list every command, and bash writes a command to the log when a
    signal kills it.
    """
    return os.open(path, flags, 0o600)


def _try_to_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sync_folder(folder: str) -> None:
    with suppress(OSError):  # Some file systems cannot sync a folder.
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


@contextmanager
def _explain_errors(action: str) -> Iterator[None]:
    """Turn an `OSError` into an `Error` that names the action and says how to go on."""
    try:
        yield
    except OSError as error:
        explain_exhaustion(error)
        raise Error(
            f"cannot {action}: {error.strerror}; put that right and add --resume, or choose another --logs"
        ) from None
