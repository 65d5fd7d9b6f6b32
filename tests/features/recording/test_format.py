"""Recordings that users have saved keep opening, and new ones have the same keys.

hwlease 0.1.0 made the fixture with `hwlease doctor --record`, on a fake host with made-up versions.
"""

from pathlib import Path

from hwlease.testing import replay
from hwlease.testing.recording import Recording

RELEASED = Path(__file__).parents[2] / "fixtures" / "recording-format-1"
TOOL_FOLDERS = ["/opt/x-2/bin"]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_released_recording_replays(tmp_path):
    host = replay(RELEASED, tmp_path)
    table = "index,uuid,bus,serial\n0,x-0,3b:00.0,000000001\n1,x-1,5e:00.0,000000002\n"
    assert host.run(["x-smi"], folders=TOOL_FOLDERS) == (table, "", 0)
    refusal = host.run(["x-smi", "--new"], folders=TOOL_FOLDERS, check=False)
    assert refusal == ("usage: x-smi\n", "unknown option\n", 3)
    assert host.environ["X_VISIBLE_DEVICES"] == "1"
    assert host.listdir("/dev") == ["x0"]
    assert host.read("/sys/class/x/energy") == "12345"
    assert host.read("/sys/bus/pci/devices/0000:3b:00.0/numa_node") == "1"
    assert Path(host.path("/sys/class/x/firmware")).stat().st_mode & 0o777 == 0


def test_saving_a_released_recording_writes_the_same_keys_and_files(tmp_path):
    Recording.load(RELEASED).save(tmp_path)
    assert contents(tmp_path) == contents(RELEASED)
