"""`run --after`."""

from support import HWLEASE
from users import ADA, BOB, as_user, needs_users


def test_jobs_hold_up_nobody_until_their_dependency_succeeds_and_then_keep_their_order(jobs, sim):
    first = sim.hold("--name", "first")
    later = [jobs.run("-n", "4", "--after", "first", "--", "true") for _ in range(3)]
    waiting = jobs.status()["waiting"]
    assert [(each["id"], each["request"]["after"]) for each in waiting] == [
        (job, [first.lease_id]) for job in later
    ]
    assert jobs.show(later[0]).items() >= {"state": "waiting", "after": [first.lease_id]}.items()
    assert sim.granted("-n", "3")
    first.communicate()
    assert jobs.wait(*later) == 0
    assert [each["id"] for each in jobs.history()[-3:]] == later


def test_a_failure_passes_down_a_chain_whenever_the_jobs_are_submitted(jobs, sim):
    endless, failing = jobs.run("--", "sleep", "100"), jobs.run("--", *jobs.gated)
    second = jobs.run("--after", f"{endless}, {failing}", "--", "touch", "ran")
    attached = sim.start([HWLEASE, "run", "--after", second, "--", "touch", "ran"])
    assert second in attached.stderr.readline()
    jobs.open_gate(3)
    assert attached.wait() == 1
    late = jobs.run("--after", failing, "--", "touch", "ran")
    assert [(each["id"], each["ended"], each["exit_code"]) for each in jobs.history()] == [
        (failing, "exit", 3),
        (second, "dependency", 1),
        (late, "dependency", 1),
    ]
    assert not (sim.folder / "ran").exists()


def test_a_job_that_waits_for_another_is_checked_at_once_and_can_be_stopped(jobs, sim):
    first = jobs.run("--", *jobs.gated)
    assert sim.hwlease("run", "-d", "-n", "5", "--after", first, "--", "true").returncode == 69
    second = jobs.run("--after", first, "--", "true")
    assert jobs.ask("stop", second, "--reason", "typo")[0] == 0
    assert jobs.wait(second) == 143
    assert jobs.show(second).items() >= {"ended": "cancelled", "stop_reason": "typo"}.items()


@needs_users
def test_another_users_job_is_neither_a_dependency_nor_a_place_to_run(jobs, sim):
    theirs = jobs.submit("reserve", "--for", "1h", "--name", "pair", prefix=as_user(sim, ADA))
    for flags in (["-d", "--after", theirs], ["--in", "pair"]):
        done = sim.execute([*as_user(sim, BOB), HWLEASE, "run", *flags, "--", "true"])
        assert (done.returncode, done.stdout) == (2, "") and f"belongs to {ADA}" in done.stderr
    assert jobs.ask("run", "--in", theirs, "--", "true")[0] == 2
    assert sim.execute([*as_user(sim, ADA), HWLEASE, "run", "--in", "pair", "--", "true"]).returncode == 0
