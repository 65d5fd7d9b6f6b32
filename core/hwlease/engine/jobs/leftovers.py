"""Leftovers: the processes that still run when a job's first process has exited."""

from __future__ import annotations

from collections.abc import Sequence

from hwlease._base.procfs import ProcessInfo, own_pid
from hwlease._base.units import format_duration

_ABANDONED_WITHIN_S = 2.0
_AT_ONCE_S = 0.25
_MOST_NAMED = 10


def names(leftovers: Sequence[ProcessInfo]) -> tuple[str, ...]:
    """Return the leftovers as a report lists them."""
    return tuple(f"{each.name} (pid {each.pid})" for each in leftovers[:_MOST_NAMED])


def were_abandoned(leftovers: Sequence[ProcessInfo], exited_s_ago: float, ran_s: float) -> bool:
    """Return whether the first process started a leftover just before it exited, as `train &` does.

    An older leftover is assumed to be a helper, such as a monitor. Neither it nor its children count.

    `sleep` is a special case. A script that kills its monitor `while :; do sample; sleep 5; done &` orphans a
    recent `sleep`, and /proc does not say who started an orphan. So a `sleep` counts only if the job exited
    at once, as `sh -c 'sleep 30 &'` does.
    """
    me = own_pid()
    orphans = (each for each in leftovers if each.parent == me)
    ages = (each.age_s() for each in orphans if each.name != "sleep" or ran_s < _AT_ONCE_S)
    return any(age_s is not None and age_s - exited_s_ago <= _ABANDONED_WITHIN_S for age_s in ages)


def notice(leftovers: Sequence[ProcessInfo], abandoned: bool, grace_s: float) -> str:
    """Return the message that says which processes are about to be ended."""
    text = f"ending what the job left running, within {format_duration(grace_s)}: "
    text += ", ".join(names(leftovers))
    if len(leftovers) > _MOST_NAMED:
        text += f" and {len(leftovers) - _MOST_NAMED} more"
    if abandoned:
        text += "; the job has failed, as it exited without waiting for this work: end its script with `wait`"
    return text
