"""Keeping tasks off a Dask worker that has no lease, while the other workers carry on."""

from __future__ import annotations

import logging
import time
from typing import Any

from distributed import Status, Worker

_NOT_STARTED = ("waiting", "ready", "constrained")
"""The states of a task that a worker has been given, and has not begun."""

_memory_limits: dict[Worker, Any] = {}
"""The workers that this module has paused, each with its original `memory_pause_fraction`."""
_giving_back: set[Worker] = set()
"""The paused workers that return their tasks to the scheduler, because their leases are not granted."""


def pause(worker: Worker) -> None:
    """Keep a worker from starting tasks, and the scheduler from sending it more."""
    # Switch off pausing by memory use, since Dask's memory monitor would otherwise resume any paused worker
    # whose memory use is low.
    _memory_limits.setdefault(worker, worker.memory_manager.memory_pause_fraction)
    worker.memory_manager.memory_pause_fraction = False
    if worker.status == Status.running:
        worker.status = Status.paused


def stay_paused(worker: Worker, message: str) -> None:
    """Tell the worker's log and its clients why it is paused, and let other workers have its tasks."""
    log(message)
    worker.log_event("warn", f"hwlease: Dask worker {worker.name} {message}")
    _giving_back.add(worker)
    for key in worker.state.tasks:
        give_back(key)


def log(message: str) -> None:
    logging.getLogger("distributed.worker").warning("hwlease: this worker %s", message)


def give_back(key: Any) -> None:
    """Have the scheduler place a task again, if it is waiting on a worker that stays paused.

    Dask itself moves tasks only off a worker that has more tasks than threads, so the first few tasks of a
    paused worker would never run. The message below is the one that a worker sends for a task that raises
    `distributed.Reschedule`.
    """
    for worker in _giving_back:
        if (task := worker.state.tasks.get(key)) and task.state in _NOT_STARTED:
            worker.batched_send({"op": "reschedule", "key": key, "stimulus_id": f"hwlease-{time.time()}"})


def resume(worker: Worker) -> None:
    """Undo `pause`, if it was called."""
    if worker in _memory_limits:
        _giving_back.discard(worker)
        worker.memory_manager.memory_pause_fraction = _memory_limits.pop(worker)
        if worker.status == Status.paused:
            worker.status = Status.running
