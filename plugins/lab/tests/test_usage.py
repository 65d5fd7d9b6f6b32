"""Recording leases, and adding them up."""

import json
import os
from datetime import datetime

import pytest

import hwlease
import hwlease_lab
from hwlease import toolkit
from support import until
from users import ADA, BOB, EVE, as_user, needs_users

HOUR = 3600
FEBRUARY = datetime(2026, 2, 1).timestamp()


def line(ended_h, held_h, devices=1, **more):
    """Return the line of a simulated lease that ended some hours after the start of February."""
    times = {"ended": FEBRUARY + ended_h * HOUR, "held_s": held_h * HOUR}
    return json.dumps({"schema": 1, "id": "a", **times, "devices": devices, "simulated": True, **more}) + "\n"


def save(lab, *lines, name="1.jsonl"):
    (path := lab.folder / "usage" / name).write_text("".join(lines))
    return path


def usage(lab, *flags):
    report = json.loads(lab("usage", "--json", *flags).out)
    return {each["user"]: (each["leases"], each["device_hours"]) for each in report["users"]}


def own_usage(lab, *flags):
    return usage(lab, *flags).get(toolkit.user_name(os.geteuid()))


def recorded(lab):
    return [json.loads(each) for path in lab.folder.glob("usage/*") for each in path.read_text().splitlines()]


def test_a_lease_is_recorded_with_its_share_and_without_its_name(lab):
    pool = hwlease.Pool()
    for request in ({"devices": 2, "name": "secret"}, {"memory": "20G"}, {"cpus": 1}):
        pool.acquire(**request).release()
    lines = recorded(lab)
    assert [each["devices"] for each in lines] == [2, 0.25, 0]
    assert list(lines[0]) == ["schema", "id", "ended", "held_s", "devices", "simulated"]
    assert own_usage(lab)[0] == 3


@pytest.mark.parametrize(("outer", "leases"), [({"devices": 2}, 1), ({"cpus": 1}, 2)])
def test_a_nested_lease_counts_only_if_its_devices_are_not_its_parents(lab, monkeypatch, outer, leases):
    with hwlease.Pool().acquire(**outer) as parent:
        monkeypatch.setenv("HWLEASE_ID", parent.id)
        hwlease.Pool().acquire().release()
    assert own_usage(lab)[0] == leases


def test_a_nested_lease_counts_for_the_time_that_it_outlasts_those_around_it(lab):
    outlasting = [line(2, 2, 4), line(3, 2, 2, id="b", parent="a"), line(5, 4, id="c", parent="b")]
    save(lab, *outlasting, line(1, 1, id="d", parent="running"), line(1, 1, id="e", parent="e"))
    assert own_usage(lab) == (1, 2 * 4 + 1 * 2 + 2 * 1)


@pytest.mark.parametrize(
    ("flags", "total"),
    [
        ([], (3, 11)),
        (["--since", "2026-01", "--until", "2026-02"], (2, 3)),
        (["--since", "2026-02-01"], (2, 8)),
        (["--since", "2026-02-01 01:00", "--until", "2026-02-01 02:00"], (1, 2)),
        (["--until", "2025-12-01"], None),
    ],
)
def test_only_the_hours_inside_the_period_count(lab, flags, total):
    save(lab, line(0, 1), line(3, 4, 2), line(12, 8, 0.25))
    assert own_usage(lab, *flags) == total


def test_simulated_and_real_use_are_kept_apart(lab, monkeypatch):
    save(lab, line(1, 1), line(1, 5, simulated=False))
    assert own_usage(lab) == (1, 1)
    monkeypatch.delenv("HWLEASE_SIMULATE")
    assert own_usage(lab) == (1, 5)


def test_a_bad_period_is_refused(lab):
    with pytest.raises(hwlease.UsageError, match="--until must be later"):
        lab("usage", "--since", "2026-02-01", "--until", "2026-02-01")
    with pytest.raises(hwlease.UsageError, match="ambiguous"):
        lab("usage", "--until", "01/02/2026")


def test_a_damaged_line_costs_only_itself(lab):
    damage = ["[]\n", line(1, -1), line(1, 1, 1e300), "\0" * 10_000 + "\n", line(1, 1, schema=2)]
    path = save(lab, line(1, 1), *damage, "\n", line(1, 1), line(1, 1)[:30], name=f"{os.geteuid()}.jsonl")
    path.chmod(0o644)
    hwlease_lab.hwlease_lease_ended(hwlease.LeaseInfo("a"), 1.0)
    assert own_usage(lab)[0] == 3
    said = lab("usage").err
    assert f"skipped 5 damaged lines of {path}" in said and "skipped 1 lease in a newer format" in said


def test_a_huge_file_is_skipped(lab):
    os.truncate(save(lab), 1 << 31)
    assert "is over 1 GiB" in lab("usage").err


@pytest.mark.parametrize("take", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_only_a_plain_file_of_its_own_is_appended_to(lab, take):
    (other := lab.machine.folder / "thesis.tex").write_text("")
    other.chmod(0o644)
    take(other, lab.folder / f"usage/{os.geteuid()}.jsonl")
    for _ in range(2):
        hwlease_lab.hwlease_lease_ended(hwlease.LeaseInfo("a"), 1.0)
    assert (other.read_text(), own_usage(lab)[0], len(os.listdir(lab.folder / "usage"))) == ("", 2, 2)


def test_a_lease_that_cannot_be_recorded_costs_a_warning(lab, capfd):
    (lab.folder / "usage").rmdir()
    hwlease.Pool().acquire().release()
    assert "cannot record the lease" in capfd.readouterr().err


def test_the_lease_of_a_killed_launcher_is_recorded(lab):
    lab.machine.hold("-n", "2").kill()
    assert [each["devices"] for each in until(lambda: recorded(lab))] == [2]


@needs_users
def test_the_table_and_the_csv(lab, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(toolkit, "user_name", {ADA: "ada", BOB: "=bob\x1b"}.get)
    for uid, hours in ((BOB, 10), (ADA, 30)):
        os.chown(path := save(lab, line(1, hours), name=f"{uid}.jsonl"), uid, uid)
    os.link(path, path.with_name("again.jsonl"))
    rows = [each.split() for each in lab("usage").out.splitlines()]
    assert rows[2:4] == [["ada", "1", "30.00", "■" * 30], [r"=bob\x1b", "1", "10.00", "■" * 10]]
    assert " ".join(rows[-1]) == "2 simulated leases, 40.00 device-hours"
    csv = lab("usage", "--csv").out
    assert csv == "user,leases,device_hours\nada,1,30.000000\n'=bob\\x1b,1,10.000000\n"


@needs_users
def test_each_user_writes_only_their_own_file_and_everyone_reads_all(lab):
    def shell(uid, script):
        return lab.machine.execute([*as_user(lab.machine, uid), "sh", "-c", script], cwd=lab.folder / "usage")

    assert shell(EVE, f"echo '{line(1, 7)}' > {BOB}.jsonl; chmod 666 {BOB}.jsonl").returncode == 0
    umask = os.umask(0o077)
    try:
        assert [lab.as_user(uid, "run", "--", "true").returncode for uid in (ADA, BOB)] == [0, 0]
    finally:
        os.umask(umask)
    assert shell(EVE, f"(echo >> {ADA}.jsonl) || rm -f {ADA}.jsonl || touch ../drains/x").returncode != 0
    assert (lab.folder / f"usage/{ADA}.jsonl").stat().st_mode == 0o100644
    report = json.loads(lab.as_user(BOB, "lab", "usage", "--json").stdout)
    assert report["users"][0] == {"user": str(EVE), "leases": 1, "device_hours": 7}
    assert {each["user"]: each["leases"] for each in report["users"][1:]} == {str(ADA): 1, str(BOB): 1}
