"""A batch's progress messages and its final summary, as plain lines on stderr."""

from __future__ import annotations

import time

from hwlease._base.messages import plural
from hwlease._base.signals import signal_name
from hwlease._base.units import format_cpus, format_duration
from hwlease.engine.pool import Lease, Report, is_success
from hwlease.features.batch.progress import Progress, RunningTask
from hwlease.features.batch.stderr import Stderr
from hwlease.features.batch.tasks import Task

_LONGEST_COMMAND = 200
_MOST_LEFTOVERS_NAMED = 5
_FLUSH_AGAIN_S = 0.05


class Display:
    """Prints a line when a job starts or ends. On a terminal, the subclass `Bar` is used instead."""

    def __init__(self, progress: Progress, stderr: Stderr, failures_only: bool) -> None:
        self._progress, self._stderr, self._failures_only = progress, stderr, failures_only

    @property
    def refresh_s(self) -> float | None:
        """How soon `refresh` should be called again, if at all."""
        return _FLUSH_AGAIN_S if self._stderr.is_behind else None

    def note(self, text: str) -> None:
        self._stderr.say(text, may_drop=True)

    def refresh(self) -> None:
        """Bring the display up to date, as far as stderr's reader allows."""
        self._stderr.flush()

    def close(self) -> None:
        """Do nothing. The subclass `Bar` removes its bar from the screen here."""

    def started(self, job: RunningTask) -> None:
        if not self._failures_only:
            self._note_event(job.task, f"started on {job.devices}" if job.devices else "started")

    def ended(self, task: Task, report: Report, will_retry: bool) -> None:
        if not (self._failures_only and is_success(report.ended, report.exit_code)):
            retry = ", and will be retried" if will_retry else ""
            self._note_event(task, _outcome(report) + retry)

    def _note_event(self, task: Task, event: str) -> None:
        count = f"[{self._progress.finished}/{self._progress.total}]"
        self.note(f"{count} {_label(task)} {event}: {_short_command(task)}")


def describe_lease(lease: Lease) -> str:
    """Name a lease's devices, as in `cuda 0,1`, or its CPUs if it has no devices."""
    if devices := lease.devices:
        return f"{devices[0].backend} {','.join(str(device.index) for device in devices)}"
    return format_cpus(lease.cpus) if lease.cpus else ""


def _outcome(report: Report) -> str:
    after = f"after {format_duration(report.wall_s)}"
    if is_success(report.ended, report.exit_code):
        return f"succeeded {after}"
    if report.ended == "exit" and report.signal:
        return f"was killed by {signal_name(report.signal)} {after}"
    by = f" by {report.stopped_by}" if report.stopped_by else ""
    why = f" ({report.stop_reason})" if report.stop_reason else ""
    return {
        "exit": f"failed with exit {report.exit_code} {after}",
        "abandoned": f"returned {after} without a `wait` for the work that it had started",
        "time_limit": f"reached its time limit {after}",
        "stopped": f"was stopped{by}{why} {after}",
        "not_started": f"did not start (exit {report.exit_code})",
    }.get(report.ended, f"lost a supervisor {after}")


def summary(progress: Progress, results_path: str, faulty_devices: list[str]) -> list[str]:
    """Return the lines that end a batch: the counts, the failures with their logs, and how to resume."""
    counts = {
        "failed": progress.failed,
        "interrupted": progress.interrupted,
        "not run": progress.not_run,
        "done before": progress.done_before,
    }
    parts = [
        f"{progress.succeeded} succeeded",
        *(f"{count} {what}" for what, count in counts.items() if count),
    ]
    took = format_duration(time.monotonic() - progress.began)
    lines = [f"{plural(progress.total, 'job')}: {', '.join(parts)}, in {took}; results are in {results_path}"]
    for task, report, log in sorted(progress.failures, key=lambda failure: failure.task.number):
        lines += [f"  {_label(task)} {_outcome(report)}: {_short_command(task)}", f"    log: {log}"]
    if unlisted := progress.failed - len(progress.failures):
        lines.append(f"  and {unlisted} more, which the results list")
    for task, names in sorted(progress.leftovers, key=lambda each: each[0].number):
        more = len(names) - _MOST_LEFTOVERS_NAMED
        named = ", ".join(names[:_MOST_LEFTOVERS_NAMED]) + (f" and {more} more" if more > 0 else "")
        lines.append(f"  {_label(task)} left processes behind, which were ended: {named}")
    if unlisted := progress.with_leftovers - len(progress.leftovers):
        lines.append(f"  and so did {unlisted} more, which the results list")
    lines += faulty_devices
    if progress.failed or progress.interrupted or progress.not_run:
        lines.append("the same command with --resume runs what has not succeeded")
    return lines


def _label(task: Task) -> str:
    if task.line in (None, task.number):
        return f"job {task.number}"
    return f"job {task.number} (line {task.line})"


def _short_command(task: Task) -> str:
    text = task.text
    # Both ends are kept, since the jobs of a sweep mostly differ in their last words.
    half = _LONGEST_COMMAND // 2
    return text if len(text) <= _LONGEST_COMMAND else f"{text[:half]}...{text[-half:]}"
