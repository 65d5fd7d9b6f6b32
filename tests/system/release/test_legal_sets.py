"""The last release beside a waiter that has legal sets, which that release knows nothing of."""

import json
from pathlib import Path

import pytest

from acme import install_plugin
from runtimes import neuron
from support import REPOSITORY

pytestmark = pytest.mark.release

OLD = REPOSITORY / ".venv-release/bin/hwlease"


def test_the_release_reads_the_waiter_and_does_not_pass_it(machine):
    source = Path(neuron.__file__).read_text().replace("@hookimpl\ndef hwlease_traits", "def unused")
    source = source.replace("\ndef hwlease_groups", "(optionalhook=True)\ndef hwlease_groups")
    install_plugin(machine, "neuron", source)
    machine.add_file("/dev/neuron", "128")
    holder = machine.hold("--device", "63,64")
    waiter = machine.queue("-n", "64", "--name", "large")
    status = json.loads(machine.execute([OLD, "status", "--json"]).stdout)
    assert [each["name"] for each in status["waiting"]] == ["large"]
    assert "came first" in machine.execute([OLD, "run", "--wait", "0", "--", "true"]).stderr
    holder.stdin.close()
    assert waiter.stdout.readline()
