"""Tests on tool output and sysfs trees that were recorded on real machines."""

import json
import subprocess
from pathlib import Path

import pytest

import hwlease_intel as plugin
from hwlease.framework.devices import why_busy
from support import CAPTURES, needs_captures

from .servers import read

pytestmark = needs_captures


@pytest.mark.parametrize(
    "file", sorted(CAPTURES.glob("intel/*/case.json")), ids=lambda file: file.parent.name
)
def test_a_recorded_machine_gives_its_labelled_devices(machine, file):
    case = json.loads(file.read_text())
    for call in case.get("commands", ()):
        machine.add_tool(
            " ".join(call["argv"]), (file.parent / call["stdout"]).read_text(), status=call["exit"]
        )
    if (tree := file.with_name("root.tar.gz")).exists():
        subprocess.run(["tar", "xzf", tree, "-C", machine.path("/")], check=True)

    for device, labelled in zip(read(machine), case["expect"]["devices"], strict=True):
        files = [Path(sensor.path).name for sensor in plugin.hwlease_energy(machine, [device]) if sensor.path]
        found = (
            device.to_dict() | device.labels | {"free": not why_busy(device), "energy_file": "".join(files)}
        )
        assert labelled.pop("name", "") in device.name
        assert {key: found[key] for key in labelled} == labelled
