"""`hwlease stop` among several Unix users."""

import json
import os
from pathlib import Path

import pytest

import hwlease
from hwlease.engine.pool import Store, jobs_to_stop
from support import HWLEASE, until
from users import ADA, BOB, EVE, as_user, needs_users

pytestmark = needs_users


def start(sim, user, *flags):
    command = ["sh", "-c", "echo $HWLEASE_ID; cat"]
    return sim.start(
        [*as_user(sim, user), HWLEASE, "run", "-n", "4", *flags, "--", *command], env={"HWLEASE_HISTORY": ""}
    )


def test_root_stops_jobs_by_their_ids_and_the_owners_learn_who_and_why(sim, command):
    report_file = sim.folder / f"home-{ADA}/report.json"
    running = start(sim, ADA, "--name", "train", "--report", report_file)
    running_id = running.stdout.readline().strip()
    deferred, waiter = start(sim, ADA, "--detach", "--after", "train"), start(sim, BOB)
    deferred_id = deferred.stdout.readline().strip()
    assert "waiting" in waiter.stderr.readline()
    [waiter_id] = [each.id for each in hwlease.Pool().status().waiting if each.id != deferred_id]
    # A third user has put something in the way of one request, which root removes.
    os.makedirs(obstacle := Path(sim.environ["HWLEASE_DIR"], f"stop1.{running_id}", "full"))
    os.chown(obstacle.parent, EVE, EVE)

    done = command("stop", running_id, deferred_id, waiter_id[:6], "--reason", "Wartung ab 18 Uhr ⚙")
    assert f"stopped {running_id} (train) of {ADA}" in done.err
    assert (running.wait(), waiter.wait(), waiter.stdout.read()) == (143, 143, "")
    assert "job was stopped by root (Wartung ab 18 Uhr ⚙; exit 143)" in running.stderr.read()
    assert "by root (Wartung ab 18 Uhr ⚙)" in waiter.stderr.read()
    history = sim.folder / f"home-{ADA}/hwlease/history.jsonl"
    lines = until(lambda: len(lines := history.read_text().splitlines()) == 2 and lines, "both reports")
    assert sorted(json.loads(line)["ended"] for line in lines) == ["cancelled", "stopped"]
    for report in map(json.loads, [report_file.read_text(), *lines]):
        assert (report["stopped_by"], report["stop_reason"]) == ("root", "Wartung ab 18 Uhr ⚙")
    assert not list(Path(sim.environ["HWLEASE_DIR"]).glob("stop*"))


def test_a_user_stops_nobody_elses_job(sim, command):
    with hwlease.Pool().acquire(name="train") as lease:
        done = sim.execute([*as_user(sim, EVE), HWLEASE, "stop", lease.id])
    assert done.returncode == 2 and "belongs to root; only a job's own user and root" in done.stderr


def test_a_third_users_obstacle_is_named_and_stops_nothing(sim, command):
    with hwlease.Pool().acquire() as lease:
        os.chown(Path(sim.environ["HWLEASE_DIR"], f"lease1.{lease.id}"), ADA, -1)
        os.mkdir(obstacle := Path(sim.environ["HWLEASE_DIR"], f"stop1.{lease.id}"))
        os.chown(obstacle, EVE, EVE)
        done = sim.execute([*as_user(sim, ADA), HWLEASE, "stop", "--all"])
    assert done.returncode == 125 and f"{obstacle} is in the way; have {EVE} or root" in done.stderr


def test_root_means_only_its_own_jobs_by_a_name_a_pattern_or_all(sim, command):
    def meant(*words):
        return [job.owner.id for job in jobs_to_stop(Store(os.environ), os.environ, words, False)]

    pool = hwlease.Pool()
    with pool.acquire(name="train") as theirs, pool.acquire(name=theirs.id[:4]) as named_like_an_id:
        for lease in (theirs, named_like_an_id):
            os.chown(Path(sim.environ["HWLEASE_DIR"], f"lease1.{lease.id}"), ADA, -1)
        for word, lease in (("train", theirs), ("tr*", theirs), (theirs.id[:4], named_like_an_id)):
            with pytest.raises(hwlease.UsageError, match=f"belongs to {ADA}.*only by its id: {lease.id}"):
                meant(word)
        with pool.acquire(name="train") as mine, pool.acquire(name="*") as named_like_a_pattern:
            os.chown(Path(sim.environ["HWLEASE_DIR"], f"lease1.{named_like_a_pattern.id}"), ADA, -1)
            assert meant() == meant("*") == [mine.id]
