import math

import pytest

from .readings import PAIR, SHARE, UNREAD, WHOLE, Watched, device, in_container, use


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.5, "0.5s"), (10, "10s"), (90, "1m30s"), (600, "10m"), (7200, "2h")]
)
def test_a_job_that_only_holds_memory_is_stopped_after_the_timeout(seconds, text):
    job = Watched(idle_timeout=seconds).read_for(30, use(80))
    idle_from = job.time_s
    job.read_for(2 * seconds, use(0))
    assert (job.stop_reason, job.warnings) == (f"idle for {text}", [])
    assert seconds <= job.time_s - idle_from < seconds + min(6, seconds)


@pytest.mark.parametrize(
    "interruption",
    [
        {"devices": [use(1)]},
        {"devices": [use(0, mib=1500)]},
        {"devices": [use(0)._replace(job_pids=(7,))]},
        {"devices": [use(None)]},
        {"devices": [UNREAD], "fault": "acme: it hangs"},
        {"devices": [use(0)], "after_s": 300},
    ],
    ids=["load", "memory", "processes", "unknown", "outage", "gap"],
)
def test_the_count_starts_again_after(interruption):
    job, fields = Watched(idle_timeout=60).read_for(55, use(0)), dict(interruption)
    assert not job.read(*fields.pop("devices"), **fields).read_for(55, use(0)).stop_reason
    assert job.read_for(10, use(0)).stop_reason


def test_one_busy_or_unknown_device_keeps_the_job():
    for load in (3, None):
        assert not Watched(PAIR, idle_timeout=10).read_for(100, use(0), use(load, index=1)).stop_reason


def test_a_tool_that_fails_now_and_then_only_delays_a_long_timeout():
    job = Watched(idle_timeout=3600)
    while not job.read_for(100, use(0)).stop_reason and job.time_s < 9000:
        job.read(UNREAD, fault="acme: try again")
    assert 3800 < job.time_s < 4200 and job.warnings == []


def test_a_slow_tool_needs_several_readings():
    job = Watched(idle_timeout=10).read(use(0), after_s=11)
    assert [job.read(use(0), after_s=50).stop_reason for _ in range(3)] == [None, None, "idle for 10s"]


@pytest.mark.parametrize("period_s", [1, 5, 10, 30])
def test_short_bursts_at_a_round_period_are_seen(period_s):
    job = Watched(idle_timeout=600)
    while job.time_s < 2000:
        job.read(use(90 if (job.time_s + job.watcher.interval_s) % period_s < period_s / 10 else 0))
    assert not job.stop_reason


@pytest.mark.parametrize(
    ("lease", "shown", "why"),
    [
        (SHARE, use(90, others_mib=500), "the load on acme:0 may be another job's"),
        (SHARE, use(90, mib=0, others_mib=500), "the load on acme:0 may be another job's"),
        (WHOLE, use(90, others_mib=500), "the load on acme:0 may be another job's"),
        (SHARE, in_container(90), "the load on acme:0 may be another job's"),
        (WHOLE.replace(devices=(device(pids=[200]),)), in_container(90), "the load on acme:0 may be"),
        (WHOLE, use(None, mib=0), "acme:0 gives no utilization"),
    ],
)
def test_it_says_once_that_it_cannot_judge(lease, shown, why):
    job = Watched(lease, idle_timeout=10).read_for(100, shown)
    [warning] = job.warnings
    assert warning.startswith(f"cannot judge whether the job is idle while {why}") and not job.stop_reason


def test_a_shared_device_without_any_load_is_idle_whatever_the_neighbour_allocates():
    job = Watched(SHARE, idle_timeout=10)
    for others_mib in range(100, 3000, 100):
        job.read(use(0, others_mib=others_mib))
    assert (job.stop_reason, job.warnings) == ("idle for 10s", [])


def test_a_job_without_devices_is_never_idle():
    job = Watched(WHOLE.replace(devices=()), idle_timeout=1).read_for(10)
    assert job.warnings == ["cannot judge whether the job is idle, as it has no devices"]
    assert not job.stop_reason


def test_simulated_devices_are_not_even_read():
    job = Watched(WHOLE.replace(devices=(device(backend="sim"),)), idle_timeout=1)
    assert job.warnings == ["cannot judge whether the job is idle, as simulated devices show no use"]
    assert job.watcher.interval_s == math.inf
