"""The order of the queue and the reasons for waiting, with real processes."""

import os
import signal

from acme import card, plug_in
from support import until


def started(process):
    return bool(process.stdout.readline())


def waiting_pids(machine):
    return [waiter["pid"] for waiter in machine.status()["waiting"]]


def test_a_wait_says_at_once_what_for_and_who_has_it(sim):
    holder = sim.hold("-n", "2", "--name", "train")
    waiter = sim.queue("-n", "4")
    assert "wants 4 sim devices; 2 are free" in waiter.reason
    assert f"'train' (pid {holder.pid}) holds devices 2-3" in waiter.reason
    [entry] = sim.status()["waiting"]
    assert (entry["request"], entry["reason"]) == ({"devices": 4}, "wants 4 sim devices; 2 are free")


def test_waiters_are_served_in_order_of_arrival(sim):
    running = sim.hold("-n", "4")
    waiters = [sim.queue("-n", count) for count in "3343"]
    while waiters:
        assert waiting_pids(sim) == [waiter.pid for waiter in waiters]
        running.communicate()
        running = waiters.pop(0)
        assert started(running)


def test_a_timeout_says_why_and_leaves_the_queue(sim):
    sim.hold("-n", "4", "--name", "hog")
    done = sim.hwlease("run", "-q", "--wait", "0.2", "--", "true")
    assert (done.returncode, "'hog'" in done.stderr) == (75, True)
    assert not [name for name in os.listdir(sim.folder / "store") if name.startswith(("wait", "request"))]


def test_ctrl_c_while_queued_holds_nothing_and_lets_the_next_start(sim):
    """https://github.com/russellb/canhazgpu/pull/41"""
    sim.hold("-n", "2")
    large, small = sim.queue("-n", "4"), sim.queue("-n", "2")
    assert "came first" in small.reason
    large.send_signal(signal.SIGINT)
    assert (large.wait(), large.stderr.read()) == (-signal.SIGINT, "")
    assert started(small)


def test_a_killed_waiter_holds_up_nobody(sim):
    holder, first, second = sim.hold("-n", "4"), sim.queue(), sim.queue()
    first.kill()
    holder.communicate()
    assert started(second)


def test_a_suspended_waiter_is_passed_and_keeps_its_position(sim):
    holder = sim.hold("-n", "4")
    suspended, same_request, other = sim.queue("-n", "3"), sim.queue("-n", "3"), sim.queue("-n", "1")
    suspended.send_signal(signal.SIGSTOP)
    holder.communicate()
    assert started(same_request)
    assert started(other)
    later = sim.queue("-n", "3")
    assert "stopped" in sim.status()["waiting"][0]["reason"]
    suspended.send_signal(signal.SIGCONT)
    until(lambda: "stopped" not in sim.status()["waiting"][0]["reason"])
    same_request.communicate()
    assert started(suspended)
    assert waiting_pids(sim) == [later.pid]


def test_requests_that_cannot_compete_do_not_wait_for_each_other(sim):
    sim.hold("--device", "0")
    sim.queue("--device", "0,1")
    assert sim.granted("--cpus", "1")
    assert sim.granted("-n", "2")
    assert not sim.granted("-n", "3")


def test_a_short_job_jumps_the_queue_only_while_the_original_leases_block_the_waiter(sim):
    first, _ = sim.hold("-n", "1"), sim.hold("-n", "1")
    large = sim.queue("-n", "3")
    assert not sim.granted()
    assert not sim.granted("--time-limit", "61m")
    short = sim.hold("--time-limit", "1h", "--wait", "0")
    first.communicate()
    assert not sim.granted("--time-limit", "1m")
    short.communicate()
    assert started(large)


def test_a_waiter_that_outside_work_blocks_holds_up_nobody_and_notices_it_leave(machine):
    plug_in(machine, [card(0, pids=[os.getpid()]), card(1)])
    waiter = machine.queue("-n", "2")
    assert f"device 0 is busy: in use by pid {os.getpid()}" in waiter.reason
    assert machine.granted()
    plug_in(machine, [card(0), card(1)])
    assert started(waiter)


def test_the_hardware_is_read_afresh_before_a_grant(machine):
    plug_in(machine, [card(0)])
    holder, waiter = machine.hold(), machine.queue()
    plug_in(machine, [card(0, memory_used_mib=30000)])
    machine.ls()  # On a slow host a hand-off may use a recent reading, but never an older one than this.
    holder.communicate()
    until(lambda: "busy" in machine.status()["waiting"][0]["reason"])
    plug_in(machine, [card(0)])
    assert started(waiter)


def test_memory_left_by_a_job_that_has_just_ended_does_not_cost_a_large_waiter_its_turn(machine):
    plug_in(machine, [card(0), card(1), card(2)])
    holder = machine.hold()
    plug_in(machine, [card(0), card(1), card(2, memory_used_mib=30000)])
    large, small = machine.queue("-n", "3"), machine.queue()
    holder.communicate()
    until(lambda: "busy" in machine.status()["waiting"][0]["reason"])
    plug_in(machine, [card(0), card(1), card(2)])
    assert started(large)
    assert waiting_pids(machine) == [small.pid]
