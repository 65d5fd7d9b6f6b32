"""This code beside the last release, which `make test-release` installs in an environment of its own."""

import json
import os
import signal

import pytest

from support import HWLEASE, REPOSITORY, until
from users import ADA, BOB, as_user, needs_users

pytestmark = pytest.mark.release

RELEASE = REPOSITORY / ".venv-release"
PROGRAMS = {"old": RELEASE / "bin/hwlease", "new": HWLEASE}
both_ways = pytest.mark.parametrize(("first", "second"), [("old", "new"), ("new", "old")])


def start(sim, version, *request, user=None):
    """Start a job that prints its lease's id and ends with its stdin. Return once it runs or waits."""
    program = [*(as_user(sim, user) if user else ()), PROGRAMS[version]]
    process = sim.start([*program, "run", *request, "--", "sh", "-c", "echo $HWLEASE_ID; cat"])
    process.waits = "waiting" in process.stderr.readline()
    return process


def run(sim, version, *arguments, **options):
    return sim.execute([PROGRAMS[version], *arguments], **options)


def status(sim, version):
    return json.loads(run(sim, version, "status", "--json").stdout)


@both_ways
@pytest.mark.parametrize(
    ("held", "refused", "granted"),
    [
        ("-n 3", "-n 2", "-n 1"),
        ("--device 0 --memory 60G", "--device 0 --memory 21G", "--device 0 --memory 20G"),
        ("-n 0 --cpus auto", "--cpus 1", "-n 1"),
    ],
)
def test_they_exclude_each_other(sim, first, second, held, refused, granted):
    assert not start(sim, first, *held.split()).waits
    for request, exit_status in ((refused, 75), (granted, 0)):
        assert (
            run(sim, second, "run", *request.split(), "--wait", "0", "--", "true").returncode == exit_status
        )


@both_ways
def test_they_share_one_queue_and_hand_over_in_order(sim, first, second):
    jobs = [start(sim, version, "-n", "4", "--name", str(n)) for n, version in enumerate([first, second] * 3)]
    assert [job.waits for job in jobs] == [False] + [True] * 5
    for number, job in enumerate(jobs):
        assert job.stdout.readline()
        for version in PROGRAMS:
            seen = status(sim, version)
            assert [each["name"] for each in seen["leases"]] == [str(number)]
            assert [each["name"] for each in seen["waiting"]] == list(map(str, range(number + 1, 6)))
        job.stdin.close()


@both_ways
def test_a_small_request_does_not_pass_the_other_releases_large_one(sim, first, second):
    start(sim, second, "-n", "1")
    assert start(sim, first, "-n", "4").waits
    assert "came first" in run(sim, second, "run", "--wait", "0", "--", "true").stderr


@needs_users
def test_a_user_passes_only_the_waiters_behind_the_releases_last_and_both_agree_on_the_order(sim):
    requests = [("new", ADA), ("new", ADA), ("old", ADA), ("new", ADA), ("new", BOB), ("old", BOB)]
    jobs = [
        start(sim, version, "-n", "4", "--name", str(number), user=user)
        for number, (version, user) in enumerate(requests)
    ]
    order = [0, 1, 2, 4, 3, 5]
    for version in PROGRAMS:
        assert [int(each["name"]) for each in status(sim, version)["waiting"]] == order[1:]
    for number in order:
        assert jobs[number].stdout.readline()
        jobs[number].stdin.close()


def test_a_waiter_does_not_repeat_the_arguments_that_the_release_publishes(sim):
    start(sim, "new", "-n", "1")
    assert start(sim, "old", "-n", "4").waits
    assert start(sim, "new", "-n", "1").waits
    reason = status(sim, "new")["waiting"][1]["reason"]
    assert ("'echo'" in reason, "HWLEASE_ID" in reason) == (True, False)


@both_ways
def test_a_killed_launchers_devices_pass_to_the_other_release(sim, first, second):
    holder, waiter = start(sim, first, "-n", "4"), start(sim, second, "-n", "4")
    assert holder.stdout.readline() and waiter.waits
    os.killpg(holder.pid, signal.SIGKILL)
    assert waiter.stdout.readline()


@both_ways
def test_one_stops_the_others_job_and_nests_in_its_lease(sim, first, second):
    holder = start(sim, first, "--device", "1", "--name", "train")
    inside = {"HWLEASE_ID": holder.stdout.readline().strip()}
    assert run(sim, second, "run", "--", "sh", "-c", "echo $HWLEASE_DEVICES", env=inside).stdout == "sim-1\n"
    assert run(sim, second, "stop", "train").returncode == 0
    until(lambda: holder.poll() is not None)


@both_ways
def test_one_reads_the_others_history_and_resumes_its_batch(sim, first, second):
    (sim.folder / "jobs.txt").write_text("echo a >> ran\necho b >> ran; test -e fixed\n")
    assert run(sim, first, "batch", "jobs.txt", "-j", "1").returncode == 1
    (sim.folder / "fixed").touch()
    assert run(sim, second, "batch", "jobs.txt", "--resume").returncode == 0
    assert (sim.folder / "ran").read_text().split() == ["a", "b", "b"]
    for version in PROGRAMS:
        done = run(sim, version, "history", "--json")
        assert ([job["exit_code"] for job in json.loads(done.stdout)["jobs"]], done.stderr) == ([0, 1, 0], "")


def test_the_release_reads_the_lines_of_jobs_that_were_lost_or_never_started(sim):
    submit = ("run", "--detach", "-n", "4", "--", "true")
    held = run(sim, "new", "reserve", "--for", "1h").stdout.strip()
    lost, cancelled = (run(sim, "new", *submit).stdout.strip() for _ in range(2))
    dependent = run(sim, "new", "run", "--detach", "--after", cancelled, "--", "true").stdout.strip()
    [pid] = [each["pid"] for each in status(sim, "new")["waiting"] if each["id"] == lost]
    os.kill(pid, signal.SIGKILL)
    run(sim, "new", "stop", cancelled)
    run(sim, "new", "wait", lost, dependent)
    run(sim, "new", "stop", held)
    run(sim, "new", "wait", held)
    done = run(sim, "old", "history", "--json")
    listing = json.loads(done.stdout)
    endings = {held: "exit", lost: "lost", cancelled: "cancelled", dependent: "dependency"}
    assert {job["id"]: job["ended"] for job in listing["jobs"]} == endings
    assert (listing["totals"]["failed"], done.stderr) == (3, "")


@pytest.fixture
def old_plugins(sim):
    """Put the release's plugins ahead of this checkout's."""
    sim.environ["PYTHONPATH"] = os.pathsep.join(map(str, RELEASE.glob("source/plugins/*")))
    assert str(RELEASE) in sim.python("import hwlease_cpu; print(hwlease_cpu.__file__)")
    return sim


def test_the_releases_plugins_load(old_plugins):
    backends = old_plugins.ls(HWLEASE_SIMULATE="")["backends"]
    assert {each["name"] for each in backends} >= {each.name for each in RELEASE.glob("source/plugins/*")}
    assert {each["status"] for each in backends} <= {"ok", "absent"}
    assert old_plugins.dry_run("--cpus", "1")["env"]["OMP_NUM_THREADS"] == "1"


def test_numba_still_compiles_after_confine_with_the_releases_cpu_plugin(old_plugins, two_cpus):
    program = f"""if True:
        import hwlease, numba
        numba.get_num_threads()
        hwlease.confine([{two_cpus[0]}])
        print(numba.njit(lambda: 1)(), numba.get_num_threads())
    """
    assert old_plugins.python(program) == "1 1\n"


def test_the_release_shares_the_queue_with_detached_jobs_and_reads_all_their_endings(sim):
    def submit(*arguments):
        return run(sim, "new", "run", "-d", *arguments, "--", "true").stdout.strip()

    assert run(sim, "old", "run", "--", "true").returncode == 0
    holder = start(sim, "old", "-n", "4")
    cancelled, lost, granted, gave_up = submit(), submit(), submit(), submit("--wait", "0.01")
    dependent = submit("--after", cancelled)
    waiting = status(sim, "old")["waiting"]
    assert [each["id"] for each in waiting] == [cancelled, lost, granted]
    os.kill(waiting[1]["pid"], signal.SIGKILL)
    assert run(sim, "old", "stop", cancelled).returncode == 0
    holder.communicate()
    assert run(sim, "new", "wait", granted, cancelled, lost, gave_up, dependent).returncode == 143
    endings = ["cancelled", "dependency", "exit", "exit", "exit", "lost", "not_started"]
    for version in PROGRAMS:
        done = run(sim, version, "history", "--json")
        assert (sorted(job["ended"] for job in json.loads(done.stdout)["jobs"]), done.stderr) == (endings, "")
        assert "7 jobs (4 failed)" in run(sim, version, "history").stdout


def test_show_and_wait_find_a_job_that_the_release_has_run(sim):
    assert run(sim, "old", "run", "--name", "earlier", "--", "sh", "-c", "exit 3").returncode == 3
    assert "exited with 3" in run(sim, "new", "show", "earlier").stdout
    assert run(sim, "new", "wait", "earlier").returncode == 3
