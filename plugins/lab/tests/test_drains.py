"""Draining devices, and following them as the host changes."""

import os
import shutil

import pytest

import hwlease
import hwlease_lab
from support import HWLEASE
from users import ADA, needs_users

PCI = ["0000:3b:00.0", "0000:5e:00.0"]


def card(index, uuid, pci, part=None, backend="sim"):
    key = uuid or pci or f"{backend}:{index}"
    return hwlease.Device(backend=backend, key=key, index=index, name="X1", uuid=uuid, pci=pci, part=part)


A, B = card(0, "GPU-aaaaaaaa-0", PCI[0]), card(1, "GPU-bbbbbbbb-0", PCI[1])
SLICES = [card(0, "MIG-11111111", PCI[0], "1.0"), card(0, "MIG-22222222", PCI[0], "2.0")]
CHIPS = [card(0, None, PCI[0], "0").replace(key="chip-0"), card(1, None, PCI[0], "1").replace(key="chip-1")]


@pytest.fixture
def plug_in(lab, monkeypatch):
    """`plug_in(devices)` gives the lab's commands these devices, and returns the keys of the drained ones."""
    inventory = hwlease.discover()

    def plug(devices):
        monkeypatch.setattr(hwlease, "discover", lambda: inventory.replace(devices=tuple(devices)))
        seen = hwlease_lab.hwlease_adjust_devices(hwlease.Host(), list(devices)) or ()
        return [device.key for device in seen if device.healthy is False]

    return plug


def test_a_drain_says_who_and_why_outlasts_a_reboot_and_lets_the_lease_finish(lab, command, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    with hwlease.Pool().acquire(device_ids=[1]) as lease:
        assert "jobs that run on it will finish" in lab("drain", "1-2", "--reason", "fan\nfailed").err
        assert "sim 1 is also unhealthy: drained by " in command("ls").out
        assert lease.spawn(["true"]).wait().exit_code == 0
    shutil.rmtree(os.environ["HWLEASE_DIR"])
    faults = lab.faults()
    assert list(faults) == [1, 2] and faults[1].endswith(": fan failed")
    assert faults[1].startswith("drained by ada on 20" if os.geteuid() == 0 else "drained by ")
    with pytest.raises(hwlease.Unsatisfiable, match="fan failed"):
        hwlease.Pool().acquire(3)
    assert lab("undrain", "sim:1", "3").err.splitlines() == [
        "hwlease: undrained sim:1 (Simulated, sim-1)",
        "hwlease: sim:3 (Simulated, sim-3) was not drained",
    ]
    assert list(lab.faults()) == [2]


@pytest.mark.parametrize(
    ("before", "entry", "after", "drained"),
    [
        ([A, B], "0", [card(0, B.uuid, PCI[0]), card(1, A.uuid, PCI[1])], [1]),
        ([A, B], "aaaaaaaa", [card(0, "AAAAAAAA-0", None), B], [0]),
        ([A, B], "3B:00.0", [card(0, "GPU-replacement", PCI[0]), B], []),
        ([A, B], "0", [card(0, None, PCI[0]), B], [0]),
        ([card(0, None, PCI[1])], "0", [card(0, None, PCI[0]), card(1, None, PCI[1])], [1]),
        ([card(0, None, None)], "0", [card(0, None, None), card(1, None, None)], [0]),
        ([A, B], "0", [*SLICES, B], [0, 1]),
        ([*SLICES, B], "0", [A, B], [0]),
        ([*SLICES, B], PCI[0], [card(0, "MIG-33333333", PCI[0], "7.0"), B], [0]),
        ([*SLICES, B], "0", [card(0, B.uuid, PCI[0]), SLICES[0].replace(index=1, pci=PCI[1])], [1]),
        ([*SLICES, B], "MIG-22222222", [*SLICES, B], [1]),
        (CHIPS, "1", CHIPS, [1]),
    ],
    ids=[
        "moved",
        "uuid spelled otherwise",
        "replaced",
        "uuid now unreadable",
        "no uuid",
        "only an index",
        "divided",
        "made whole",
        "divided anew",
        "divided and moved",
        "one slice",
        "one chip of a board",
    ],
)
def test_a_drain_follows_its_card(lab, plug_in, before, entry, after, drained):
    plug_in(before)
    lab("drain", entry)
    assert plug_in(after) == [after[position].key for position in drained]
    if drained:
        lab("undrain", str(after[drained[0]].index))
        assert os.listdir(lab.folder / "drains") == []


def test_a_missing_card_is_undrained_by_its_id_and_not_by_its_old_index(lab, plug_in):
    plug_in([A, B])
    lab("drain", "0,1")
    plug_in([card(0, "GPU-cccccccc", "0000:86:00.0")])
    assert "was not drained" in lab("undrain", "0").err
    with pytest.raises(hwlease.Unsatisfiable, match=f"missing by its id: {A.key}, {B.key}"):
        lab("undrain", "1")
    assert lab("undrain", "GPU-aaaaaaaa", PCI[1]).err.count("(now missing)") == 2
    assert plug_in([A, B]) == []


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (["drain", "sim:1", "9"], hwlease.Unsatisfiable, "no device '9'; this host has sim:0-1 and lab:1"),
        (["drain", "1"], hwlease.UsageError, "write sim:1 or lab:1"),
        (["drain", "GPU-bbbbbbbb"], hwlease.UsageError, "fits 2 devices"),
        (["drain", "sim:1", "--reason", "x" * 201], hwlease.UsageError, "at most 200 characters"),
        (["undrain", "MIG-11111111"], hwlease.UsageError, "drained as a whole; undrain sim:0"),
    ],
)
def test_a_mistake_changes_nothing(lab, plug_in, arguments, error, message):
    devices = [*SLICES, B, card(1, "GPU-bbbbbbbb-1", None, backend="lab")]
    plug_in(devices)
    lab("drain", "0")
    with pytest.raises(error, match=message):
        lab(*arguments)
    assert plug_in(devices) == [each.key for each in SLICES]


@pytest.mark.parametrize("text", ["", "[]", '{"schema": 1}', '{"schema": 2}'])
def test_a_damaged_drain_costs_only_itself(lab, capfd, text):
    lab("drain", "0", "1")
    (lab.folder / "drains/sim-0.json").write_text(text)
    assert list(lab.faults()) == [1]
    assert "sim-0.json is ignored, because it is " in capfd.readouterr().err


def test_a_drain_reaches_a_waiter_and_the_next_job_of_a_batch(lab):
    machine, held = lab.machine, hwlease.Pool().acquire(3, device_ids=[1, 2, 3])
    job = f"echo $HWLEASE_DEVICES; {HWLEASE} lab drain $HWLEASE_DEVICES; read line < gate"
    (machine.folder / "jobs.txt").write_text(f"{job}\necho $HWLEASE_DEVICES > second\n")
    os.mkfifo(machine.folder / "gate")
    batch = machine.start([HWLEASE, "batch", "jobs.txt", "--logs", "logs"])
    with open(machine.folder / "gate", "w") as gate:
        assert list(lab.faults()) == [0]
        waiter = machine.queue("--device", "1")
        lab("drain", "1,2")
        print(file=gate)
    held.release()
    assert batch.wait() == 0
    assert (machine.folder / "second").read_text() == "sim-3\n"
    assert "drained" in waiter.stderr.readline()
    lab("undrain", "1")
    assert waiter.communicate()[0] and waiter.returncode == 0


@needs_users
def test_only_the_folders_owner_drains(lab, capfd):
    lab("drain", "0", "1", "2")
    for action in ("drain", "undrain"):
        done = lab.as_user(ADA, "lab", action, "0")
        assert done.returncode == 2 and f"only root may {action} devices; use sudo" in done.stderr
    os.chown(lab.folder / "drains/sim-1.json", ADA, ADA)
    (lab.folder / "drains/sim-2.json").chmod(0o666)
    assert list(lab.faults()) == [0]
    said = capfd.readouterr().err
    assert f"because {ADA} owns it" in said and "other users can write it" in said
    for path in (lab.folder, lab.folder / "drains"):
        os.chown(path, ADA, ADA)
    assert lab.as_user(ADA, "lab", "drain", "3").returncode == 0
    assert list(lab.faults()) == [0, 1, 3]
