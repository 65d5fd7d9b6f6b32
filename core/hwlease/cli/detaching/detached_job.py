"""The launcher's side of a detached job: leaving the terminal, answering the submitter, recording failure."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from hwlease._base.channel import Channel
from hwlease._base.descriptors import CloseOnForkFd
from hwlease._base.linux import signal_on_hangup
from hwlease._base.log import debug_traceback
from hwlease._base.messages import say
from hwlease._base.signals import exit_by_signal, signal_name
from hwlease.cli.detaching.log_file import LogFile
from hwlease.engine.pool import DependencyFailed, Lease, OwnRecord, ParentEnded, Report, Stopped, write_report
from hwlease.errors import CommandError, Error, Shortage

_KILLED_BY_SIGNAL = 128
_STARTED = "has started"


class Submission(NamedTuple):
    """What the user has asked to detach."""

    kind: Literal["job", "batch", "reservation"]
    command: Sequence[str]
    name: str | None
    quiet: bool
    log: str | None = None
    report_file: str | None = None
    after: Sequence[str] = ()


class Waiting(NamedTuple):
    """Tells the submitter why a reservation is waiting. The submitter keeps waiting until the grant."""

    reason: str


class Accepted(NamedTuple):
    """Tells the submitter to print the job's id and exit. `state` is text such as "has started"."""

    state: str


class Refused(NamedTuple):
    """Tells the submitter to exit with an error.

    `earlier_output` is what the launcher had written to the log. The submitter prints it before the error.
    """

    message: str
    exit_code: int
    earlier_output: str = ""


class _Terminated(KeyboardInterrupt):
    """Raised on SIGTERM before the job has started.

    It derives from KeyboardInterrupt, so the engine withdraws the job's request just as on Ctrl-C.
    """


class DetachedJob:
    """A detached job, as its launcher sees it.

    If the job fails before it is accepted, its log and record are removed.

    Args:
        job_id: The id that the job's request and lease must have.
        submission: What was submitted.
        record: The job's record.
        log: The job's log.
        submitter: The channel to the submitter.
    """

    def __init__(
        self, job_id: str, submission: Submission, record: OwnRecord, log: LogFile, submitter: Channel
    ) -> None:
        self.id, self.record = job_id, record
        self._submission, self._log, self._submitter = submission, log, submitter
        self._submitter_pipe: CloseOnForkFd | None = None
        self._is_accepted = False

    def leave_terminal(self, submitter_pipe: int) -> None:
        """Start a new session, send output to the log, and close the descriptors of the user's shell.

        A logout then cannot end the job, and a caller that reads the submitter's output, as in `id=$(...)`,
        does not have to wait for the job to end.
        """
        launcher_pid = os.getpid()

        def on_sigterm(number: int, _: object) -> None:
            if os.getpid() != launcher_pid:  # Probes and watchers inherit this handler.
                exit_by_signal(number)
            signal.signal(number, lambda *_: None)
            raise _Terminated

        signal.signal(signal.SIGTERM, on_sigterm)
        # A submitter that is killed before the job is accepted never prints the id, so the user would not
        # know of the job. Its death closes this pipe, and the kernel then sends SIGTERM to the launcher.
        self._submitter_pipe = CloseOnForkFd(submitter_pipe)
        signal_on_hangup(self._submitter_pipe.fd, signal.SIGTERM, launcher_pid)
        os.setsid()
        with open(os.devnull) as null:
            os.dup2(null.fileno(), 0)
        os.dup2(self._log.fd, 1)
        os.dup2(self._log.fd, 2)
        _close_inherited_fds(self._submission.command)

    def take_place(self, reason: str | None) -> None:
        """Tell the submitter that the job's request has joined the queue, or has been granted.

        `reason` says why the request waits, and is None if it has been granted.
        """
        if reason is None and self._submission.kind == "batch" and not self.record.has_started:
            self.record.note_start()
        if reason is not None and self._submission.kind == "reservation":
            self._is_accepted = True
            self._submitter.send(Waiting(reason))
        else:
            self._accept(_STARTED if reason is None else f"is waiting: {reason}")

    def take_lease(self, lease: Lease, state: str = _STARTED) -> None:
        """Tell the submitter that the job has its lease. Release the lease if the submitter has gone."""
        try:
            self._note_log_start()
            self._accept(state)
        except BaseException:
            lease.release()
            raise

    def _note_log_start(self) -> None:
        if self._submission.log:  # Other jobs may have appended to this `--log` file during the wait.
            self.record.note_log_start(os.fstat(self._log.fd).st_size)

    def _accept(self, state: str) -> None:
        if self._submitter.closed:
            return
        if self._submitter_pipe:
            self._submitter_pipe.close()
        if not self._submitter.send(Accepted(state)):
            raise _Terminated
        self._is_accepted = True
        self._submitter.close()

    def end_batch(self, status: int) -> None:
        """Record the end of a batch that has returned an exit status."""
        if status < _KILLED_BY_SIGNAL:
            self.record.finish(self.record.batch_report(ended="exit", exit_code=status))
            self._accept("has nothing left to run")
        else:
            self.fail(_stopped_by_signal(status - _KILLED_BY_SIGNAL))

    def fail(self, cause: BaseException) -> None:
        """Report why the launcher gives up: in the job's record, and to the submitter if it still waits."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        error = _as_error(cause)
        # `run -d --after prepare` prints an id and keeps its record even if `prepare` has already failed.
        # Otherwise a script's result would depend on whether `prepare` failed just before or just after.
        is_submitted = isinstance(error, DependencyFailed)
        if not self._is_accepted and not is_submitted:
            self.record.discard()
            self._submitter.send(Refused(str(error), error.exit_code, self._log.discard()))
            return
        if not self.record.has_started:
            self._note_log_start()
        say(*str(error).split("\n"))
        if report := self._report_of(error):
            self._write_report(report)
            self.record.finish(report)
        self._submitter.send(
            Accepted(f"has failed: {error}") if is_submitted else Refused(str(error), error.exit_code)
        )

    def _report_of(self, error: Error) -> Report | None:
        outcome: dict[str, Any] = {"exit_code": error.exit_code}
        if isinstance(error, Stopped | ParentEnded):
            outcome |= {"stopped_by": error.stopped_by, "stop_reason": error.reason}
        if self.record.has_started and self._submission.kind == "batch":
            return self.record.batch_report(
                ended="stopped" if isinstance(error, Stopped) else "exit", **outcome
            )
        if self.record.has_started and not isinstance(error, CommandError | Shortage | Stopped):
            return None  # The job may still be running. Its keeper will stop it and record the outcome.
        ending = {Stopped: "cancelled", ParentEnded: "cancelled", DependencyFailed: "dependency"}.get(
            type(error), "not_started"
        )
        return self.record.end_unstarted(ended=ending, **outcome)

    def _write_report(self, report: Report) -> None:
        if path := self._submission.report_file:
            try:
                write_report(path, report)
            except OSError as error:
                say(f"cannot write the report to {path}: {error.strerror}")


def _as_error(cause: BaseException) -> Error:
    if isinstance(cause, Error):
        return cause
    if isinstance(cause, KeyboardInterrupt):
        return _stopped_by_signal(signal.SIGTERM if isinstance(cause, _Terminated) else signal.SIGINT)
    debug_traceback(cause)
    return Error(f"{type(cause).__name__}: {cause}")


def _stopped_by_signal(number: int) -> Stopped:
    error = Stopped(f"stopped by {signal_name(number)}", reason=signal_name(number))
    error.exit_code = _KILLED_BY_SIGNAL + number
    return error


def _close_inherited_fds(command: Sequence[str]) -> None:
    """Close the descriptors above 2 that came from the user's shell.

    Keep any that the command names, such as the /dev/fd/63 that the shell puts in place of `<(ls)`.
    """
    for fd in map(int, os.listdir("/proc/self/fd")):
        is_named = any(word.endswith((f"/dev/fd/{fd}", f"/proc/self/fd/{fd}")) for word in command)
        with suppress(OSError):
            # Python opens its own descriptors as not inheritable, so an inheritable one came from the shell.
            if fd > 2 and os.get_inheritable(fd) and not is_named:
                os.close(fd)
