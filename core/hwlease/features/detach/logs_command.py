"""Print the output of a detached job."""

from __future__ import annotations

import argparse
import math
import os
import sys
from typing import Any

from hwlease._base import waits
from hwlease._base.waits import Sleep, Wait, together
from hwlease.cli.job_arguments import JOB_HELP, find_job
from hwlease.engine.pool import JobRecords, KnownJob, Store, wait_for_report
from hwlease.errors import Error, UsageError

EXAMPLE = """\
hwlease logs train
hwlease logs -f 3f9a"""

_FOLLOW_EVERY_S = 0.1
_CHUNK_BYTES = 1 << 16


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help=JOB_HELP)
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing until the job ends")


def execute(args: argparse.Namespace) -> int:
    job = find_job(args.job)
    path, follows = _path_of(job), args.follow and not job.report
    if job.record and job.record.details.get("log_is_chosen") and job.record.is_log_overwritten():
        raise Error(f"{path} has changed since {job.label} ended, so its output may be gone; read the file")
    if follows:
        _until_end_of(job, _until_output_begins(job))
    if _has_no_output_yet(job):
        return 0
    log = _Log(path, start=_details_of(job).get("log_start", 0))
    if follows:
        _until_end_of(job, log.follow())
    details = _details_of(job)
    # Later jobs may have appended to the same `--log` file, so stop where this job's output ended.
    log.print_up_to(details.get("log_end", math.inf) if details.get("log_is_chosen") else math.inf)
    return 0


def _until_end_of(job: KnownJob, wait: Wait[None]) -> None:
    """Run a wait, but no longer than the job lasts."""
    waits.run(together([wait, wait_for_report(Store(os.environ), os.environ, job)], enough=1))


def _until_output_begins(job: KnownJob) -> Wait[None]:
    while _has_no_output_yet(job):
        yield Sleep((), _FOLLOW_EVERY_S)


def _has_no_output_yet(job: KnownJob) -> bool:
    """Return whether a job with `--log` still waits. What the file gains meanwhile is other jobs' output."""
    record = JobRecords(os.environ).read(job.id)
    if not record or record.has_ended:
        return False
    return bool(record.details.get("log_is_chosen")) and not record.details.get("has_started")


def _details_of(job: KnownJob) -> dict[str, Any]:
    return record.details if (record := JobRecords(os.environ).read(job.id)) else {}


def _path_of(job: KnownJob) -> str:
    path = (job.record.report if job.record else job.report or {}).get("log")
    if not isinstance(path, str):
        raise UsageError(
            f"{job.label} has no log here, since it was not started with --detach; "
            "a batch keeps the logs of its jobs in its own folder"
        )
    return path


class _Log:
    """A log, and how much of it has been printed."""

    def __init__(self, path: str, start: int) -> None:
        try:
            # Without O_NONBLOCK, opening a FIFO that has taken the log's place would wait for a writer.
            self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise Error(f"cannot read the log {path}: {error.strerror}") from None
        self._printed = start

    def print_up_to(self, limit: float) -> None:
        """Print the part of the log that has not been printed yet, up to the byte offset `limit`.

        The size is read only once, so this returns even if the job writes faster than stdout is read.
        """
        size = os.fstat(self._fd).st_size
        if size < self._printed:  # The user has truncated the log to free disk space.
            self._printed, limit = 0, math.inf
        end = int(min(size, limit))
        while self._printed < end and (
            chunk := os.pread(self._fd, min(_CHUNK_BYTES, end - self._printed), self._printed)
        ):
            sys.stdout.buffer.write(chunk)
            self._printed += len(chunk)
        sys.stdout.buffer.flush()

    def follow(self) -> Wait[None]:
        while True:
            self.print_up_to(math.inf)
            yield Sleep((), _FOLLOW_EVERY_S)
