"""A batch's folder: a log for each job, and `results.jsonl`, which is only ever appended to.

Two kinds of lock guard it, and neither outlives its holders. The batch locks the results. Each log is locked
through the descriptor that the job and its supervisors write to, so that lock lasts until all are gone.
"""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from hwlease._base.files import append_json_line
from hwlease._base.units import utc_timestamp
from hwlease.engine.pool import Report, is_success
from hwlease.errors import Error, UsageError
from hwlease.features.batch.tasks import Identity, Task, TaskSource, digest_of, tasks_of

RESULTS = "results.jsonl"
SCHEMA = 1


class EarlierResults:
    """What earlier batches recorded."""

    def __init__(self) -> None:
        self.succeeded: set[Identity] = set()
        self.attempts: dict[Identity, int] = {}
        """Of the jobs that have not succeeded."""
        self.damaged_lines = 0

    @classmethod
    def read(cls, folder: str) -> EarlierResults:
        earlier, path = cls(), os.path.join(folder, RESULTS)
        try:
            with suppress(FileNotFoundError), open(path, "rb") as file:
                earlier._take_in(file, path)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        return earlier

    def _take_in(self, lines: Iterable[bytes], path: str) -> None:
        foreign = False
        for line in filter(bytes.strip, lines):
            try:
                self._note(json.loads(line), path)
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                self.damaged_lines += 1
                foreign |= isinstance(error, KeyError)
        if foreign and not (self.succeeded or self.attempts):
            raise UsageError(f"{path} was not written by `hwlease batch`; give another folder with --logs")

    def _note(self, result: dict[str, Any], path: str) -> None:
        if result["schema"] > SCHEMA:
            raise Error(
                f"{path} has format {result['schema']}; this release reads up to {SCHEMA}: upgrade hwlease"
            )
        identity = Identity(digest_of(result["command"], result["line"]), result["repeat"])
        if is_success(result["ended"], result["exit_code"]):
            self.succeeded.add(identity)
            self.attempts.pop(identity, None)
        else:
            self.attempts[identity] = int(result["attempt"])

    def remaining(self, source: TaskSource) -> Iterator[Task]:
        return (task for task in tasks_of(source) if task.identity not in self.succeeded)

    def count_done(self, source: TaskSource) -> int:
        done, tasks = 0, tasks_of(source)
        while done < len(self.succeeded) and (task := next(tasks, None)):
            done += task.identity in self.succeeded
        return done


class ResultsFolder:
    """The folder, for this batch alone until `close()`."""

    def __init__(self, folder: str, resume: bool) -> None:
        self.folder, self.path = folder, os.path.join(folder, RESULTS)
        self._unsynced = False
        try:
            with suppress(FileExistsError):  # as a file, which the next line reports better
                os.makedirs(folder)
            self._fd = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        except OSError as error:
            raise UsageError(
                f"cannot keep results in {folder!r}: {error.strerror}; give another folder with --logs"
            ) from None
        try:
            self._claim(resume)
        except BaseException:
            self.close()
            raise

    def _claim(self, resume: bool) -> None:
        with _explained(f"lock {self.path}"):
            if not _try_to_lock(self._fd):
                raise UsageError(
                    f"another batch is using {self.folder}; let it end, or give another folder with --logs"
                )
        if not resume and os.fstat(self._fd).st_size:
            raise UsageError(
                f"{self.folder} has the results of an earlier batch; add --resume to run only what has not "
                "succeeded, or give another folder with --logs"
            )
        for folder in (self.folder, os.path.join(self.folder, os.pardir)):
            _sync_folder(folder)

    def close(self) -> None:
        os.close(self._fd)

    def wait_for_earlier_jobs(self, on_wait: Callable[[str], None]) -> None:
        """The jobs of a batch that was killed still have their grace."""
        with os.scandir(self.folder) as entries:
            for entry in entries:
                if entry.name.endswith(".log") and entry.name[0].isdigit() and entry.is_file():
                    with suppress(FileNotFoundError, PermissionError), open(entry, "r+b", 0) as log:
                        if not _try_to_lock(log.fileno()):
                            on_wait(entry.path)
                            fcntl.flock(log, fcntl.LOCK_EX)

    def log_path(self, task: Task) -> str:
        return os.path.join(self.folder, task.log_name)

    @contextmanager
    def log(self, task: Task, attempt: int) -> Iterator[BinaryIO]:
        """Open for a job's output, after that of any earlier attempt."""
        path = self.log_path(task)
        with _explained(f"write {path}"):
            log = open(path, "a+b", buffering=0)  # noqa: SIM115
        with log:
            with _explained(f"write {path}"):
                fcntl.flock(log, fcntl.LOCK_SH)
                if log.tell():
                    log.write(f"\nhwlease: attempt {attempt}, {utc_timestamp()}\n".encode())
            yield log

    def append(self, task: Task, attempt: int, report: Report) -> None:
        """Safe from this process's death at once, and from the host's after `sync()`."""
        result = report.to_dict() | {
            "schema": SCHEMA,
            "job": task.number,
            "line": task.line,
            "repeat": task.identity.repeat,
            "attempt": attempt,
            "log": task.log_name,
        }
        with _explained(f"write {self.path}"):
            self._unsynced = True
            append_json_line(self._fd, result)

    def sync(self) -> None:
        if self._unsynced:
            self._unsynced = False
            with _explained(f"write {self.path}"):
                os.fdatasync(self._fd)


def _try_to_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sync_folder(folder: str) -> None:
    with suppress(OSError):  # not every file system can
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(
            f"cannot {action}: {error.strerror}; put that right and add --resume, or choose another --logs"
        ) from None
