"""Which leftovers count as abandoned work."""

import json

import pytest

from hwlease._base.procfs import read_process
from hwlease.engine.jobs.leftovers import were_abandoned


def test_the_sleep_of_a_monitor_that_was_killed_is_no_abandoned_work(sim):
    script = "(while :; do : > began; sleep 90; done) & until [ -e began ]; do :; done; sleep 0.3; kill $!"
    done = sim.hwlease("run", "-q", "--report", "report.json", "--", "sh", "-c", script)
    report = json.loads((sim.folder / "report.json").read_text())
    assert (done.returncode, report["ended"]) == (0, "exit")
    assert report["leftovers"][0].startswith("sleep")


@pytest.mark.parametrize(
    ("command", "ran_s", "abandoned"),
    [(["sleep", "90"], 0.01, True), (["sleep", "90"], 1, False), (["cat"], 1, True)],
)
def test_a_sleep_is_work_only_in_a_job_that_exited_at_once(machine, command, ran_s, abandoned):
    leftover = read_process(machine.start(command).pid)
    assert were_abandoned([leftover], exited_s_ago=leftover.age_s(), ran_s=ran_s) == abandoned
