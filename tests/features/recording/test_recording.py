"""Tests of `hwlease doctor --record`, and of replaying what it saves."""

import json
import os
import shutil
from unittest.mock import Mock

import pytest

from acme import install_plugin
from hwlease import UsageError
from hwlease.features.recording.recorder import require_unused
from hwlease.testing import replay
from hwlease.testing.recording import Recording, Tool
from support import CAPTURES, needs_captures

PLUGIN = """
import ctypes
from hwlease import Detection, Device, Sensor, hookimpl

@hookimpl
def hwlease_detect(host):
    return Detection(priority=60, evidence="x") if host.find("/dev", r"x\\d") else None

@hookimpl
def hwlease_enumerate(host):
    host.environ.get("X_TOKEN")
    try:
        ctypes.CDLL(host.environ["X_LIBRARY"])
        rows = [["0", "x-0", "3b:00.0", ""], ["1", "x-1", "5e:00.0", ""]]
    except (KeyError, OSError):
        folders = [f"{home}/bin" for home in host.find("/opt", "x-.*")]
        host.run(["x-smi", "--new"], folders=folders, check=False)
        rows = [line.split(",") for line in host.run(["x-smi"], folders=folders).stdout.splitlines()[1:]]
    return [Device(index=int(i), name="X", uuid=uuid, pci=pci) for i, uuid, pci, _ in rows]

@hookimpl
def hwlease_visible_env(devices):
    return {"X_VISIBLE_DEVICES": ",".join(device.visible_id for device in devices)}

@hookimpl
def hwlease_energy():
    return [Sensor(id="x", name="X", method="counter", path="/sys/class/x/energy", devices=[0])]
"""
TABLE = "index,uuid,bus,serial\n0,x-0,3b:00.0,QX4410072\n1,x-1,5e:00.0,QX4410099\n"


@pytest.fixture
def recorded(machine, monkeypatch):
    """Set up a host with two cards, and return a function that records it and returns doctor's JSON."""
    install_plugin(machine, "x", PLUGIN)
    monkeypatch.syspath_prepend(machine.folder / "site")
    machine.environ["HWLEASE_PLUGINS"] = "x"
    machine.add_file("/dev/x0")
    machine.add_tool("x-smi", TABLE, folder="/opt/x-2/bin")
    return lambda **env: machine.json("doctor", "--json", "--record", "recording", env=env)


def recorded_text(machine):
    return "".join(file.read_text() for file in (machine.folder / "recording").iterdir())


def test_a_replay_gives_the_same_inventory_and_nothing_private(machine, recorded, tmp_path):
    for pci in ("0000:3b:00.0", "0000:5e:00.0"):
        machine.add_file(f"/sys/devices/pci0000:00/0000:00:01.0/{pci}/numa_node", "1\n")
        machine.add_link(f"/sys/bus/pci/devices/{pci}", f"/sys/devices/pci0000:00/0000:00:01.0/{pci}")
    machine.add_file("/sys/class/x/energy", "12345\n")
    machine.add_file("/opt/moonshot/plans")
    machine.add_tool("x-smi --new", stderr="zelda@hyrule.example: no", status=3, folder="/opt/x-2/bin")
    machine.environ |= {"X_VISIBLE_DEVICES": "1", "X_TOKEN": "hunter2"}
    findings = recorded(USER="zelda", HOSTNAME="hyrule.example")
    assert findings["recording"] == {"path": "recording", "replays": True}
    assert "Look the files over" in findings["advice"][-1]
    for secret in ("QX44", "zelda", "hyrule", "hunter2", "moonshot"):
        assert secret not in recorded_text(machine)

    host = replay(machine.folder / "recording", tmp_path / "replay")
    before, after = machine.discover(), host.discover()
    assert (after.devices, after.links, after.sensors) == (before.devices, before.links, before.sensors)
    assert [(device.state, device.numa_node) for device in after.devices] == [("free", 1), ("hidden", 1)]
    assert [link.kind for link in after.links] == ["switch"]
    assert host.read("/sys/class/x/energy") == "12345"
    refusal = host.run(["x-smi", "--new"], folders=["/opt/x-2/bin"], check=False)
    assert refusal.status == 3
    assert refusal.stderr.startswith("user")
    assert Recording.load(machine.folder / "recording").versions["plug_x"] == "1.0"


@pytest.mark.parametrize(("variable", "carried"), [("X_CHIPS", True), ("LD_X_CHIPS", False)])
def test_a_mask_of_any_harmless_name_is_carried(machine, recorded, variable, carried):
    install_plugin(machine, "x", PLUGIN.replace("X_VISIBLE_DEVICES", variable))
    assert recorded(**{variable: "1"})["recording"]["replays"] is carried
    assert (variable in Recording.load(machine.folder / "recording").variables) is carried


def test_restoring_a_mask_imports_no_plugin_that_is_switched_off(machine, recorded):
    install_plugin(machine, "x", PLUGIN.replace("X_VISIBLE_DEVICES", "X_CHIPS"))
    install_plugin(machine, "fatal", "import os; os._exit(9)")
    assert recorded(X_CHIPS="1")["recording"]["replays"] is True


def test_a_key_that_is_made_of_a_serial_number_replays(machine, recorded):
    install_plugin(machine, "x", PLUGIN.replace("for i, uuid, pci, _ in", "for i, _, pci, uuid in"))
    assert recorded()["recording"]["replays"] is True
    assert "QX44" not in recorded_text(machine)


def test_the_tool_is_recorded_even_where_the_library_answers(machine, recorded):
    assert len(machine.ls(X_LIBRARY="libm.so.6")["devices"]) == 2
    assert machine.calls == []
    assert recorded(X_LIBRARY="libm.so.6")["recording"]["replays"] is True
    assert "0,x-0,3b:00.0," in recorded_text(machine)


def test_a_recording_that_cannot_replay_says_so_and_lists_what_was_found(machine, recorded):
    shutil.rmtree(machine.path("/opt"))
    findings = recorded(X_LIBRARY="libm.so.6")
    assert findings["recording"]["replays"] is False
    assert "A replay finds other devices" in findings["advice"][-1]
    assert len(Recording.load(machine.folder / "recording").found["devices"]) == 2


def test_a_tool_that_hangs_is_recorded_and_hangs_again(machine, recorded, tmp_path):
    machine.add_tool("x-smi", delay_s=600, folder="/opt/x-2/bin")
    assert recorded(HWLEASE_PROBE_TIMEOUT="1")["recording"]["replays"] is None
    backends = replay(machine.folder / "recording", tmp_path / "replay").discover().backends
    assert [backend.status for backend in backends if backend.name == "x"] == ["timeout"]


@pytest.mark.parametrize("folder", ["kept", "kept/notes"])
def test_it_never_overwrites(machine, folder):
    (machine.folder / "kept").mkdir()
    (machine.folder / "kept" / "notes").write_text("mine")
    done = machine.ask("doctor", "--record", folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert "never overwrites" in done.stderr
    assert os.listdir(machine.folder / "kept") == ["notes"]
    assert (machine.folder / "kept" / "notes").read_text() == "mine"


def test_a_folder_that_cannot_be_listed_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "listdir", Mock(side_effect=PermissionError))
    with pytest.raises(UsageError, match="never overwrites"):
        require_unused(str(tmp_path))


@pytest.mark.parametrize(
    "damage",
    [
        {"files": {"/../escaped": "x"}},
        {"links": {"/up": "../.."}},
        {"folders": {"/dev": ["../../escaped"]}},
        {"tools": [Tool("$(true)", None)]},
        {"tools": [Tool("x-smi", "/..")]},
        {"files": ["not", "a", "table"]},
    ],
)
def test_a_recording_that_leads_outside_its_host_is_refused(tmp_path, damage):
    Recording(**damage).save(tmp_path / "recording")
    with pytest.raises(UsageError, match="cannot replay"):
        replay(tmp_path / "recording", tmp_path / "replay")
    assert not list(tmp_path.rglob("escaped"))


def test_a_replay_takes_only_harmless_variables_and_only_an_unused_folder(tmp_path):
    variables = {"LD_PRELOAD": "x", "PATH": "x", "HWLEASE_DIR": "x", "X_VISIBLE_DEVICES": "x"}
    Recording(variables=variables).save(tmp_path / "recording")
    host = replay(tmp_path / "recording", tmp_path / "replay")
    assert [name for name, value in host.environ.items() if value == "x"] == ["X_VISIBLE_DEVICES"]
    with pytest.raises(UsageError, match="in use"):
        replay(tmp_path / "recording", tmp_path / "replay")
    (tmp_path / "recording" / "recording.json").write_text('{"format": 2}')
    with pytest.raises(UsageError, match="upgrade hwlease"):
        replay(tmp_path / "recording", tmp_path / "other")


@needs_captures
def test_real_machines_replay_as_they_were(machine, tmp_path):
    cases = ["cuda/t4-xorg-and-python", "ascend/a3-16chips-half-busy", "musa/s80-desktop-xorg"]
    cases += ["iluvatar/mr-v100x2-xml-busy", "metax/c550-8x-sgpu-slices-busy-topo", "rapl/amd-package-core"]
    machine.environ["HWLEASE_NO_LIBRARIES"] = "1"
    for case in (CAPTURES / name for name in cases):
        for call in json.loads((case / "case.json").read_text()).get("commands", ()):
            machine.add_tool(" ".join(call["argv"]), (case / call["stdout"]).read_text(), status=call["exit"])
        if (case / "root.tar.gz").exists():
            shutil.unpack_archive(case / "root.tar.gz", machine.path("/"))
    before = machine.discover().to_dict()
    machine.json("doctor", "--json", "--record", "recording")
    after = replay(machine.folder / "recording", tmp_path / "replay").discover().to_dict()
    assert len({device["backend"] for device in before["devices"]}) == 5
    assert (after["devices"], after["sensors"]) == (before["devices"], before["sensors"])
    assert "python3" not in recorded_text(machine)


@pytest.mark.parametrize(
    ("mount", "kind", "controllers", "quota"),
    [
        ("/sys/fs/cgroup", "cgroup2 rw", "", {"cpu.max": "150000 100000"}),
        (
            "/sys/fs/cgroup/cpu,cpuacct",
            "cgroup rw,cpu",
            "cpu",
            {"cpu.cfs_quota_us": "3", "cpu.cfs_period_us": "2"},
        ),
        ("/run/moon,groups", "cgroup2 rw", "", {"cpu.max": "150000 100000"}),
    ],
)
def test_a_cgroup_loses_its_name_and_keeps_its_quota(machine, tmp_path, mount, kind, controllers, quota):
    group = "/dev/moon shot.slice:moon\\x2dbase/moon_42"
    machine.add_file("/proc/mounts", f"cgroup {mount} {kind} 0 0\n")
    machine.add_file("/proc/self/cgroup", f"1:{controllers}:{group}\n")
    for name, text in quota.items():
        machine.add_file(f"{mount}{group}/{name}", text)
    machine.add_tool("nvidia-smi *", stderr=f"moon_42 in {group} may not open the device", status=1)
    machine.json("doctor", "--json", "--record", "recording")
    assert "may not open" in recorded_text(machine)
    assert "moon" not in recorded_text(machine)
    assert replay(machine.folder / "recording", tmp_path / "replay").discover().cpus.quota == 1.5


@pytest.mark.parametrize("how", ["variable", "link", "release"])
def test_a_tool_in_a_private_folder_replays(machine, recorded, how):
    home = "/opt/x-moon" if how == "release" else "/data/moon shot/7"
    machine.add_tool("y-smi", TABLE, folder=f"{home}/tools")
    if how == "link":
        machine.add_link("/opt/x-3", home)
    homes = '[host.environ["X_HOME"]]' if how == "variable" else 'host.find("/opt", "x-.*")'
    source = PLUGIN.replace('host.find("/opt", "x-.*")', homes).replace("/bin", "/tools")
    install_plugin(machine, "x", source.replace("x-smi", "y-smi"))
    findings = recorded(X_HOME=home)
    assert findings["recording"]["replays"] is True
    assert len(Recording.load(machine.folder / "recording").found["devices"]) == 2
    assert "moon" not in recorded_text(machine)


def test_a_binary_file_is_replayed_byte_for_byte(recorded, machine):
    content = b"x\0\1\3\xff\xfe\0 /ab/cd \0\r\n\x80\0"
    machine.add_file("/sys/class/x/energy").write_bytes(content)
    install_plugin(
        machine, "x", PLUGIN.replace('host.environ.get("X_TOKEN")', 'host.path("/sys/class/x/energy")')
    )
    recorded()
    host = replay(machine.folder / "recording", machine.folder / "replayed")
    with open(host.path("/sys/class/x/energy"), "rb") as file:
        assert file.read() == content
