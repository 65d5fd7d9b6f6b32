"""The executor in the host's queue: waiting, cancelling, taking turns, limits and `hwlease stop`."""

import atexit
import concurrent.futures
import json
import math
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import hwlease
from acme import card, plug_in
from hwlease.cli import stop
from hwlease.engine.pool import Hardware, Service, history_path
from support import until


def ask_to_stop(job_id):
    Service(Hardware()).store.ask_to_stop(job_id)


def save_on_sigterm(ready):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    Path(ready).touch()
    signal.sigwait([signal.SIGTERM])
    return "half done"


def test_only_the_next_task_waits_and_shows_no_arguments(pool, capfd):
    with pool.acquire(2) as blocker, hwlease.Executor() as executor:
        futures = [executor.submit(len, "hunter2") for _ in range(200)]
        [waiter] = until(lambda: pool.status().waiting)
        assert waiter.name == "len" and "hunter2" not in json.dumps(pool.status().to_dict())
        assert futures[100].cancel() and futures[100].report is None
        assert next(concurrent.futures.as_completed(futures)) is futures[100]
        with pytest.raises(concurrent.futures.TimeoutError):
            next(executor.map(abs, range(9), timeout=0.01, chunksize=2))
        for future in futures[1:]:
            future.cancel()
        blocker.release()
        assert futures[0].result() == 7
    assert "task len is waiting" in capfd.readouterr().err
    [line] = Path(history_path(os.environ)).read_text().splitlines()
    assert json.loads(line)["name"] == "len" and "hunter2" not in line


def test_a_task_beside_the_programs_own_lease(pool, capsys, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with hwlease.Executor() as executor, hwlease.use(devices=2) as own:
        executor.submit(abs, 1)
        until(lambda: own.id in capsys.readouterr().err)
    with hwlease.use(devices=1, cpus=1), hwlease.Executor() as executor:
        task = executor.submit(lambda: (os.environ["OMP_NUM_THREADS"], os.sched_getaffinity(0)))
    threads, cpus = task.result()
    assert int(threads) == min(len(cpus), math.ceil(hwlease.discover().cpus.quota or len(cpus)))


def test_shutdown_cancels_and_a_timeout_fails_the_waiting_tasks(pool):
    with pool.acquire(2):
        executor = hwlease.Executor()
        futures = [executor.submit(abs, 1) for _ in range(3)]
        until(lambda: pool.status().waiting)
        executor.shutdown(cancel_futures=True)
        assert all(future.cancelled() for future in futures) and not pool.status().waiting

        with hwlease.Executor(timeout=0.1) as executor:
            futures = [executor.submit(abs, 1) for _ in range(3)]
        for future in futures:
            assert isinstance(future.exception(), hwlease.Timeout) and future.report.ended == "not_started"
            assert "within 0.1s" in str(future.exception())


def test_the_timeout_does_not_count_time_behind_own_tasks_and_callbacks_may_submit(pool):
    later = concurrent.futures.Future()
    with hwlease.Executor(devices=2, timeout=0) as executor:
        first, second = executor.submit(os.getpid), executor.submit(os.getpid)
        second.add_done_callback(lambda _: later.set_result(executor.submit(os.getpid)))
        assert len({first.result(), second.result(), later.result().result()}) == 3


def test_stop_fails_one_running_and_one_waiting_task(pool, tmp_path, monkeypatch):
    monkeypatch.setattr("hwlease.engine.store.queue_entries.TICK_S", 0.05)
    with hwlease.Executor(devices=2, max_tasks_per_child=None) as executor:
        running = executor.submit(save_on_sigterm, tmp_path / "ready")
        waiting, last = executor.submit(abs, -1), executor.submit(abs, -2)
        [waiter] = until(lambda: (tmp_path / "ready").exists() and pool.status().waiting)
        ask_to_stop(waiter.id)
        assert "hwlease stop" in str(waiting.exception())
        ask_to_stop(pool.status().leases[0].id)
    assert "was stopped" in str(running.exception()) and running.report.ended == "stopped"
    assert last.result() == 2


@pytest.mark.parametrize("number, ended", [(signal.SIGTERM, "stopped"), (signal.SIGKILL, "keeper_died")])
def test_a_task_that_returns_because_it_is_stopped_has_failed(pool, tmp_path, number, ended):
    with hwlease.Executor(1, max_tasks_per_child=None) as executor:
        worker, stopped = executor.submit(os.getpid), executor.submit(save_on_sigterm, tmp_path / "ready")
        until((tmp_path / "ready").exists)
        psutil.Process(worker.result()).parent().send_signal(number)
        assert isinstance(stopped.exception(), hwlease.Error) and stopped.report.ended == ended


def handle_sigterm(supervisors_get_it_later=False):
    def at_exit():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getppid(), signal.SIGTERM)
        signal.sigwait([signal.SIGTERM])

    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.raise_signal(signal.SIGTERM)
    if supervisors_get_it_later:
        atexit.register(at_exit)
    return os.getpid()


@pytest.mark.parametrize("most_tasks", [1, None])
def test_a_handled_sigterm_is_judged_as_under_run_and_ends_the_worker(pool, most_tasks):
    with hwlease.Executor(1, max_tasks_per_child=most_tasks) as executor:
        alone, stopped = executor.submit(handle_sigterm), executor.submit(handle_sigterm, True)
    assert alone.result() and alone.report.exit_code == 0
    assert "was stopped" in str(stopped.exception()) and stopped.report.exit_code == 143
    assert stopped.report.id != alone.report.id


def terminate_a_child():
    if (child := os.fork()) == 0:
        handle_sigterm()
        os._exit(0)
    os.waitpid(child, 0)
    return os.getpid()


def test_a_sigterm_to_a_tasks_child_does_not_end_the_worker(pool, monkeypatch):
    monkeypatch.setattr("hwlease.features.executor.scheduler._IDLE_S", 60)
    with hwlease.Executor(1, max_tasks_per_child=None) as executor:
        assert executor.submit(terminate_a_child).result() == executor.submit(os.getpid).result()


def test_an_earlier_tasks_handler_does_not_keep_an_idle_worker_from_sigterm(pool, monkeypatch):
    monkeypatch.setattr("hwlease.features.executor.scheduler._IDLE_S", 60)
    with hwlease.Executor(1, max_tasks_per_child=None) as executor:
        pid = executor.submit(
            lambda: (signal.signal(signal.SIGTERM, lambda *_: None), os.getpid())[1]
        ).result()
        os.kill(pid, signal.SIGTERM)
        assert executor.submit(os.getpid).result() != pid


@pytest.mark.parametrize("ending", [sys.exit, os._exit])
def test_no_task_of_a_reused_worker_gets_the_figures_of_another(pool, monkeypatch, ending):
    monkeypatch.setattr("hwlease.features.executor.scheduler._IDLE_S", 60)
    with hwlease.Executor(1, max_tasks_per_child=None) as executor:
        first = executor.submit(lambda: len(b"x" * 2**26))
        first.result()
        began = time.monotonic()
        last = executor.submit(ending, 3)
    assert (last.report.id, last.report.exit_code, last.report.waited_s) == (first.report.id, 3, 0)
    assert last.report.wall_s <= round(time.monotonic() - began, 3)
    for each in (first.report, last.report):
        assert (each.cpu_s, each.peak_rss_mib, each.energy.total_j, each.plugins) == (None, None, None, {})


@pytest.mark.parametrize("only_waiting", [False, True])
def test_stop_ends_an_executor_as_it_ends_a_batch(pool, tmp_path, monkeypatch, only_waiting):
    monkeypatch.setattr("hwlease.features.executor.scheduler._LONGEST_SLEEP_S", 0.02)
    with hwlease.Executor(1, max_tasks_per_child=None) as executor:
        worker, running = executor.submit(os.getpid), executor.submit(save_on_sigterm, tmp_path / "ready")
        cancelled, *waiting = (executor.submit(abs, 1) for _ in range(3))
        assert cancelled.cancel() and cancelled.cancel()
        until((tmp_path / "ready").exists)
        until(
            lambda: (
                [(b.total, b.succeeded, b.running, b.to_run) for b in pool.status().batches] == [(4, 1, 1, 2)]
            )
        )
        arguments = SimpleNamespace(jobs=[], all=not only_waiting, waiting=only_waiting, reason="wrong data")
        assert stop.execute(arguments) == 0
        if only_waiting:
            os.kill(worker.result(), signal.SIGTERM)
        assert (running.exception() is None) == only_waiting
        assert all("wrong data" in str(future.exception()) for future in waiting)
        with pytest.raises(hwlease.Error, match="wrong data"):
            executor.submit(abs, 1)
    assert not pool.status().batches


def test_a_task_fails_at_its_time_limit(pool):
    with hwlease.Executor(time_limit=0.2) as executor:
        future = executor.submit(signal.pause)
        with hwlease.Executor(max_tasks_per_child=None, time_limit=0.2) as reusing:
            reused = reusing.submit(signal.pause)
    for each in (future, reused):
        assert "time limit" in str(each.exception())
        assert (each.report.ended, each.report.exit_code) == ("time_limit", 124)


def test_each_task_of_a_reused_worker_has_the_whole_time_limit(pool, monkeypatch):
    clock = SimpleNamespace(time=time.time, monotonic=time.monotonic)
    monkeypatch.setattr("hwlease.features.executor.worker.time", clock)
    monkeypatch.setattr("hwlease.features.executor.scheduler._IDLE_S", 60)
    with hwlease.Executor(max_tasks_per_child=None, time_limit="1h") as executor:
        pid = executor.submit(os.getpid).result()
        clock.monotonic = lambda: time.monotonic() + 2 * 3600
        assert executor.submit(os.getpid).result() == pid
        assert [lease.until for lease in pool.status().leases] == [None]


def test_a_reused_worker_gives_way_only_to_a_request_for_its_device(pool, monkeypatch):
    monkeypatch.setattr("hwlease.features.executor.scheduler._RIVAL_CHECK_S", 0.001)
    with hwlease.Executor(device_ids=0, max_tasks_per_child=None) as executor:
        with pool.acquire(device_ids=1), hwlease.Executor(device_ids=1) as elsewhere:
            elsewhere.submit(abs, 1)
            until(lambda: pool.status().waiting)
            assert len(set(executor.map(lambda _: time.sleep(0.002) or os.getpid(), range(5)))) == 1
            elsewhere.shutdown(cancel_futures=True)
        futures = [executor.submit(time.sleep, 0.1) for _ in range(600)]
        with pool.acquire(2):
            assert not futures[-1].done()
            executor.shutdown(cancel_futures=True)


def test_a_worker_is_replaced_after_its_last_task_or_its_death_and_ends_when_idle(pool, monkeypatch):
    monkeypatch.setattr("hwlease.features.executor.scheduler._IDLE_S", 60)
    executor = hwlease.Executor(1, max_tasks_per_child=2)
    first, second, third = executor.map(lambda _: os.getpid(), range(3))
    assert first == second != third
    os.kill(third, signal.SIGSTOP)
    until(lambda: Path(f"/proc/{third}/stat").read_text().rpartition(") ")[2][0] == "T")
    unread = executor.submit(os.getpid)
    until(unread.running)
    os.kill(third, signal.SIGKILL)
    assert unread.result() != third
    monkeypatch.setattr("hwlease.features.executor.scheduler._IDLE_S", 0)
    del executor
    until(lambda: not pool.status().leases)


def test_waiting_tasks_sit_out_a_driver_outage(machine, monkeypatch, capfd):
    plug_in(machine, [card(0)])
    machine.enter(monkeypatch)
    monkeypatch.syspath_prepend(machine.folder / "site")
    monkeypatch.setattr("hwlease.engine.queue.driver_acquisition._REREAD_BUSY_S", 0.01)
    monkeypatch.setattr("hwlease.engine.queue.waiting._FIRST_REREAD_S", 0.01)
    try:
        with hwlease.Executor() as executor:
            executor.submit(abs, 1).result()
            plug_in(machine, "Unknown Error")
            hwlease.discover()  # This replaces the recent reading, from which a lease could be granted.
            future = executor.submit(os.getenv, "ACME_VISIBLE_DEVICES")
            until(lambda: hwlease.Pool().status().waiting)
            plug_in(machine, [card(0)])
        assert future.result() == future.report.devices[0].visible_id
        assert "Unknown Error" in capfd.readouterr().err
    finally:
        sys.modules.pop("plug_acme", None)


def test_an_error_outside_the_scheduling_loop_fails_the_tasks_instead_of_hanging(sim, monkeypatch):
    def broken(*_):
        raise OSError("no scheduler")

    sim.enter(monkeypatch)
    monkeypatch.setattr("hwlease.features.executor.background.Scheduler", broken)
    with hwlease.Executor() as executor:
        assert "no scheduler" in str(executor.submit(print).exception())
