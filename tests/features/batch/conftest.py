"""The `sweep` fixture, which writes a batch file, runs it and reads its results."""

import json
import signal
from contextlib import suppress

import pytest

from support import HWLEASE


class Sweep:
    """`jobs.txt` and its folder of results, on four simulated devices."""

    def __init__(self, machine):
        self.machine, self.folder, self.logs = machine, machine.folder, machine.folder / "jobs.logs"

    def write(self, *lines):
        (self.folder / "jobs.txt").write_text("".join(f"{line}\n" for line in lines))

    def run(self, *flags, **options):
        return self.machine.hwlease("batch", "jobs.txt", *flags, **options)

    def start(self, *flags, **options):
        # A test run that was started in a script's background would pass on an ignored SIGINT.
        options.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        return self.machine.start([HWLEASE, "batch", "jobs.txt", *flags], **options)

    def results(self):
        found = []
        for line in self.lines("jobs.logs/results.jsonl"):
            with suppress(ValueError):
                found.append(json.loads(line))
        return found

    def lines(self, name):
        """Return the lines of a file that jobs write, or none if it is not there yet."""
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def touch(self, name):
        (self.folder / name).touch()

    @staticmethod
    def wait_for_file(name):
        """Return a shell command that waits for `touch(name)`."""
        return f"until [ -e {name} ]; do sleep 0.02; done"

    @staticmethod
    def read_until(process, words):
        """Read a batch's stderr up to the line that has these words."""
        assert any(words in line for line in iter(process.stderr.readline, "")), f"it never said {words!r}"


@pytest.fixture
def sweep(sim):
    return Sweep(sim)
