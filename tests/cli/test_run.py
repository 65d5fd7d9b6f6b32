"""`hwlease run`: what the job is given, what is reported, and how bad input is refused."""

import json
import os
import signal
import sys

import pytest

from acme import card, plug_in
from support import CAPTURES, HWLEASE, needs_captures


def environment_of(machine, *request, env=None):
    done = machine.hwlease("run", *request, "--", "env", env=env)
    assert done.returncode == 0, done.stderr
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


def test_the_job_gets_the_highest_devices_and_nothing_else_changes(sim):
    env = environment_of(sim, "-n", "2")
    assert len(env.pop("HWLEASE_ID")) == 12
    grace = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "60", "HWLEASE_SHUTDOWN_TIMEOUT": "60"}
    assert env == sim.environ | grace | {"SIM_VISIBLE_DEVICES": "2,3", "HWLEASE_DEVICES": "sim-2,sim-3"}


def test_with_only_cpus_the_job_is_pinned_and_sees_no_accelerator(sim):
    program = "import os; print(*os.sched_getaffinity(0), os.environ['HWLEASE_CPUS'])"
    pinned, variable = sim.hwlease("run", "--cpus", "1", "--", sys.executable, "-c", program).stdout.split()
    assert pinned == variable
    assert sim.dry_run("--cpus", "1")["env"]["SIM_VISIBLE_DEVICES"] == ""


def test_a_job_stays_inside_an_inherited_mask_and_keeps_its_order(sim):
    assert environment_of(sim, "-n", "2", env={"SIM_VISIBLE_DEVICES": "1,0"})["SIM_VISIBLE_DEVICES"] == "1,0"


@pytest.mark.parametrize(
    ("flags", "visible"),
    [
        ("--device 0,3", "0,3"),
        ("--device 0-2", "0,1,2"),
        ("--device 0,1 -n 1", "1"),
        ("--device sim-2", "2"),
        ("--backend SIM", "3"),
    ],
)
def test_naming_devices(sim, flags, visible):
    assert sim.dry_run(*flags.split())["env"]["SIM_VISIBLE_DEVICES"] == visible


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -TERM $$", 143), ("kill -9 $$", 137)])
def test_the_exit_status_is_the_jobs(sim, script, status):
    assert sim.hwlease("run", "--", "sh", "-c", script).returncode == status


def test_the_job_inherits_signals_and_descriptors_as_it_would_without_hwlease(sim):
    script = "while read k v; do case $k in Sig[BI]*) echo $k $v;; esac; done </proc/$$/status; echo 5 >&5"
    direct = sim.execute(["sh", "-c", 'exec 5>&1; sh -c "$0"', script])
    wrapped = sim.execute(["sh", "-c", 'exec 5>&1; hwlease run -- sh -c "$0"', script])
    assert wrapped.stdout == direct.stdout != ""


def test_signals_to_the_launcher_reach_the_job(sim):
    job = sim.start([HWLEASE, "run", "--", "sh", "-c", "trap 'exit 9' USR1; echo up; sleep 90 & wait"])
    job.stdout.readline()
    job.send_signal(signal.SIGUSR1)
    assert job.wait() == 9


def test_a_job_runs_with_closed_standard_streams(sim):
    assert sim.execute(["sh", "-c", "hwlease run -- sh -c 'exit 3' <&- >&- 2>&-"]).returncode == 3


def test_a_script_without_a_shebang_runs_as_in_a_shell(sim):
    (sim.folder / "plain").write_text("echo $1\n")
    (sim.folder / "plain").chmod(0o755)
    assert sim.hwlease("run", "--", "./plain", "--").stdout == "--\n"


def test_the_report_and_the_history_hold_what_was_measured(sim):
    burn = "import time; x = bytearray(90 << 20)\nwhile time.process_time() < 0.2: pass"
    done = sim.hwlease("run", "--name", "burn", "--report", "r.json", "--", sys.executable, "-c", burn)
    report = json.loads((sim.folder / "r.json").read_text())
    assert (report["name"], report["exit_code"], report["devices"][0]["key"]) == ("burn", 0, "sim-3")
    assert report["cpu_s"] >= 0.2
    assert report["wall_s"] >= 0.2
    assert report["peak_rss_mib"] >= 90
    assert report["energy"]["total_j"] is None
    assert report["energy"]["reason"]
    assert json.loads((sim.folder / "history.jsonl").read_text()) == report
    assert (done.stdout, "CPU time" in done.stderr) == ("", True)


def test_a_quiet_launch_is_silent_and_imports_nothing_heavy(sim):
    assert sim.hwlease("run", "-q", "--", "true").stderr == ""
    done = sim.hwlease(
        "run", "-q", "--cpus", "1", "-n", "1", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "pluggy" in imported
    assert not imported & {"rich", "psutil", "cpuinfo", "numba", "numpy", "asyncio"}


def test_a_dry_run_claims_and_starts_nothing(sim):
    shown = sim.json("run", "-n", "2", "--dry-run", "--", "touch", "ran")
    assert [device["index"] for device in shown["devices"]] == [2, 3]
    assert not (sim.folder / "ran").exists()
    assert not (sim.folder / "store").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("run --frobnicate -- true", 2, "--frobnicate"),
        ("run -n two -- true", 2, "'two'"),
        ("run --memory 20 -- true", 2, "ambiguous"),
        ("run --time-limit soon -- true", 2, "1h30m"),
        ("run --cpus 0-3 -- true", 2, "number of CPUs"),
        ("run -n 1", 2, "after `--`"),
        ("run python train.py", 2, "put `--`"),
        ("run --report no/such/r.json -- touch ran", 2, "no/such"),
        ("rum", 2, "run, ls"),
        ("run -n 5 -- true", 69, "offers 4"),
        ("run --cpus 60000 -- true", 69, "may use only"),
        ("run --memory 81G -- true", 69, "too small"),
        ("run --device 7 -- true", 69, "has 0-3"),
        ("run --backend tpu -- true", 69, "no backend 'tpu'"),
        ("run -- no-such-program", 127, "not found"),
        ("run -- ./bin", 126, "directory"),
    ],
)
def test_bad_input_gets_one_message(sim, arguments, status, words):
    done = sim.ask(*arguments.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not (sim.folder / "ran").exists()


@pytest.mark.parametrize(
    ("variable", "value", "status"),
    [
        ("HWLEASE_DIR", "/proc/nowhere", 125),
        ("HWLEASE_DIR", "/proc", 125),
        ("HWLEASE_SIMULATE", "many", 2),
        ("HWLEASE_PROBE_TIMEOUT", "soon", 2),
        ("HWLEASE_PLUGINS", "cuda,-rapl", 2),
    ],
)
def test_a_bad_variable_is_named(sim, variable, value, status):
    done = sim.ask("run", "--", "true", env={variable: value})
    assert (done.returncode, variable in done.stderr, len(done.stderr.splitlines())) == (status, True, 1)


def test_a_command_that_fails_to_start_leaves_nothing_held_and_a_report(sim):
    (sim.folder / "dos").write_text("#!/bin/sh\r\n")
    (sim.folder / "dos").chmod(0o755)
    done = sim.hwlease("run", "--report", "r.json", "--", "./dos")
    assert (done.returncode, "interpreter" in done.stderr) == (126, True)
    assert json.loads((sim.folder / "r.json").read_text())["exit_code"] == 126
    assert os.listdir(sim.folder / "store") == ["format1"]


def test_without_accelerators_the_refusal_says_what_to_try(machine):
    done = machine.hwlease("run", "--", "true")
    assert (done.returncode, "HWLEASE_SIMULATE=4" in done.stderr) == (69, True)


def test_a_broken_driver_is_quoted_and_not_waited_for(machine):
    plug_in(machine, "firmware 7 does not match driver 9")
    done = machine.hwlease("run", "--", "true")
    assert (done.returncode, "firmware 7 does not match" in done.stderr) == (69, True)
    assert machine.hwlease("run", "--cpus", "1", "--", "true").returncode == 0


def test_one_lease_is_of_one_model_unless_devices_are_named(machine):
    plug_in(machine, [card(0), card(1), card(2, name="X2"), card(3, healthy=False, fault="too hot")])
    assert machine.dry_run("-n", "2")["env"]["ACME_VISIBLE_DEVICES"] == "0,1"
    assert (
        machine.dry_run("--device", "1,2", "--backend", "RoadRunner")["env"]["ACME_VISIBLE_DEVICES"] == "1,2"
    )
    refusal = machine.hwlease("run", "-n", "3", "--", "true")
    assert (refusal.returncode, "one model" in refusal.stderr, "too hot" in refusal.stderr) == (
        69,
        True,
        True,
    )
    assert machine.granted("-n", "3", "--allow", "unhealthy")


def test_tables_fit_80_columns_and_keep_names_as_text(machine):
    long_name = "Acme Hypertensor X1 SXM5 80GB HBM3 Engineering Sample"
    plug_in(machine, [card(i, name=long_name, power_w=700.0, utilization=100, numa_node=1) for i in range(2)])
    machine.hold("-n", "2", "--name", "[bold]x[/] \x1b[2J")
    machine.queue("--name", "y" * 200)
    shown = {command: machine.hwlease(command, env={"COLUMNS": "80"}).stdout for command in ("ls", "status")}
    assert max(len(line) for text in shown.values() for line in text.splitlines()) <= 80
    assert "[bold]x[/]" in shown["status"]
    assert "\x1b" not in shown["status"]


@needs_captures
def test_a_recorded_machine_gives_two_cards(sim):
    replay = [sys.executable, CAPTURES.parent / "tools" / "captures.py", "replay", "cuda/h100-8x-v13", "--"]
    done = sim.execute([*replay, "hwlease", "run", "-n", "2", "--", "env"], env={"HWLEASE_SIMULATE": ""})
    assert "\nCUDA_VISIBLE_DEVICES=6,7\n" in done.stdout


def test_a_report_never_replaces_the_jobs_own_log(sim):
    assert sim.execute(["sh", "-c", "hwlease run --report /dev/stderr -- true 2>log"]).returncode == 2


def test_a_refusal_names_the_inherited_mask(sim):
    assert (
        "SIM_VISIBLE_DEVICES='9'" in sim.hwlease("run", "--", "true", env={"SIM_VISIBLE_DEVICES": "9"}).stderr
    )


def test_a_dry_run_shows_the_absolute_store_that_a_job_gets(sim):
    assert sim.dry_run(HWLEASE_DIR="relative")["env"]["HWLEASE_DIR"] == str(sim.folder / "relative")
