"""Choosing the jobs that `hwlease stop` ends, from the records of all that wait or run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from hwlease._base.messages import shortened
from hwlease.engine.placement.request import LONGEST_NAME
from hwlease.engine.pool.job_control.live_jobs import SHORTEST_PREFIX, LiveRecord, live_records
from hwlease.engine.pool.job_control.stages import leases_without_job
from hwlease.engine.store.batches import BatchRecord
from hwlease.engine.store.directory import Store, user_name
from hwlease.engine.store.model import LeaseRecord, WaiterRecord
from hwlease.engine.store.owner_pids import describe_pid
from hwlease.errors import Error, UsageError

_MOST_NAMED = 8


def jobs_to_stop(
    store: Store, environ: Mapping[str, str], words: Sequence[str], only_waiting: bool
) -> list[LiveRecord]:
    """Return the jobs that the words mean, or all of this user's if there are none.

    A batch's jobs are left out if the batch is returned, since stopping the batch stops them. Raises
    `UsageError` if any word is unusable.
    """
    records = live_records(store)
    words = _split_lists(records, words)
    named: list[LiveRecord] = []
    matched = [] if words else _own(records)
    try:
        for word in words:
            if job := _job_called(records, word):
                named.append(job)
            elif matches := _jobs_matching(records, word):
                matched += matches
            else:
                raise _no_such_job(store, environ, word)
        leases = {each.owner.id: each for each in named if isinstance(each, LeaseRecord)}
        if not only_waiting and (unsupervised := leases_without_job(store, leases)):
            raise UsageError(describe_unsupervised(leases[min(unsupervised)]))
    except UsageError as error:
        raise UsageError(f"{error}. No job was stopped") if len(words) > 1 else error from None
    jobs = {each.owner.id: each for each in named + matched if not only_waiting or _has_yet_to_start(each)}
    return _without_batch_members(list(jobs.values()))


def label_of(job: LiveRecord) -> str:
    """Return a job's id and name, and its user if that is not this one."""
    label = f"{job.owner.id} ({shortened(job.owner.name, LONGEST_NAME)})" if job.owner.name else job.owner.id
    return label if job.uid == os.geteuid() else f"{label} of {user_name(job.uid)}"


def describe_unsupervised(lease: LiveRecord) -> str:
    return (
        f"lease {label_of(lease)} has no supervised job to stop: a program ({describe_pid(lease.owner)}) "
        "holds it, or both supervisors of its job were killed. End that program or job yourself, and the "
        "lease ends"
    )


def _split_lists(records: Sequence[LiveRecord], words: Sequence[str]) -> list[str]:
    """Split a word such as `a,b`, as `--after` takes it, unless it is a name or a pattern."""
    names = {each.owner.name for each in records}
    lists = ([word] if word in names or _is_pattern(word) else word.split(",") for word in words)
    return [entry for entries in lists for entry in entries]


def _is_pattern(word: str) -> bool:
    return any(character in word for character in "*?[")


def _no_such_job(store: Store, environ: Mapping[str, str], word: str) -> UsageError:
    from hwlease.engine.pool.job_control.lookup import JobFinder

    if _is_pattern(word):
        return UsageError(f"no name of a job that runs or waits fits {word!r:.210}; see `hwlease status`")
    with suppress(Error, OSError):
        known = JobFinder(store, environ).find(word)
        if known.report:
            return UsageError(f"{known.label} has already ended; `hwlease show {known.id}` says how")
        if known.record and not known.record.is_local:
            return UsageError(f"{known.label} was submitted on {known.record.report['host']}; stop it there")
    advice = f"give a name from `hwlease status`, or an id or its first {SHORTEST_PREFIX} characters"
    if os.path.lexists(word):
        advice += ". That is a file's name: put a pattern in quotes, so that the shell leaves it alone"
    return UsageError(f"nothing called {word!r:.210} runs or waits; {advice}")


def _job_called(records: Sequence[LiveRecord], called: str) -> LiveRecord | None:
    """Return the job with this id, or else this name, or else an id that starts so. None if there is none.

    Raises:
        UsageError: Several jobs fit, or the job is another user's and this user may not stop it.
    """
    as_id, is_root = called.strip().lower(), os.geteuid() == 0
    by_prefix = [
        each for each in records if len(as_id) >= SHORTEST_PREFIX and each.owner.id.startswith(as_id)
    ]
    by_id = [each for each in by_prefix if each.owner.id == as_id]
    by_name = [each for each in records if each.owner.name == called]
    matches = _own(by_id) or (by_id if is_root else []) or _without_batch_members(_own(by_name))
    # If another user's job is named `2024`, root's `stop 2024` probably means that job. The command must not
    # stop a different job whose id starts with 2024.
    if not matches and not (is_root and by_name):
        matches = by_prefix if is_root else _own(by_prefix)
    if len(matches) > 1:
        whose = "of your jobs" if _own(matches) == matches else "jobs"
        raise UsageError(
            f"{called!r} fits {len(matches)} {whose}; give one or more of their ids: {_ids(matches)}"
        )
    if not matches and not _is_pattern(called) and (theirs := by_id or by_name or by_prefix):
        raise _not_yours(called, theirs)
    return matches[0] if matches else None


def _jobs_matching(records: Sequence[LiveRecord], pattern: str) -> list[LiveRecord]:
    """Return this user's jobs whose names fit a pattern. Raises `UsageError` if only others' jobs do."""
    matches = [each for each in records if each.owner.name and fnmatchcase(each.owner.name, pattern)]
    if matches and not _own(matches):
        raise _not_yours(pattern, matches)
    return _own(matches)


def _own(records: Iterable[LiveRecord]) -> list[LiveRecord]:
    return [each for each in records if each.uid == os.geteuid()]


def _has_yet_to_start(record: LiveRecord) -> bool:
    """Return whether a record is that of a waiter, or of a batch that has jobs left to start."""
    return record.counts.to_run > 0 if isinstance(record, BatchRecord) else isinstance(record, WaiterRecord)


def batch_members(records: Iterable[LiveRecord], batches: Iterable[LiveRecord]) -> list[LiveRecord]:
    """Return the leases and waiters of some batches. A record counts only if the batch's user owns it."""
    keys = {(each.owner.id, each.uid) for each in batches if isinstance(each, BatchRecord)}
    return [each for each in records if (each.owner.batch, each.uid) in keys]


def _without_batch_members(records: Sequence[LiveRecord]) -> list[LiveRecord]:
    """Leave out the jobs whose batch is among the records, since stopping the batch stops them."""
    member_ids = {each.owner.id for each in batch_members(records, records)}
    return [each for each in records if each.owner.id not in member_ids]


def _not_yours(called: str, theirs: Sequence[LiveRecord]) -> UsageError:
    owners = " and ".join(sorted({user_name(each.uid) for each in theirs}))
    if os.geteuid() == 0:
        advice = f"root stops another user's job only by its id: {_ids(_without_batch_members(theirs))}"
    else:
        advice = "only a job's own user and root can stop it"
    return UsageError(f"{called!r} belongs to {owners}; {advice}")


def _ids(jobs: Sequence[LiveRecord]) -> str:
    return " ".join(job.owner.id for job in jobs[:_MOST_NAMED]) + (" …" if len(jobs) > _MOST_NAMED else "")
