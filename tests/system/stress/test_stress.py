"""A few seconds of `make stress`, and a check that its oracle detects violations."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def test_a_short_run_finds_nothing_wrong():
    command = [sys.executable, HERE / "run.py", "--grants", "500", "--seed", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


USER = """
import sys
from oracle import Oracle
amount, group, member = map(int, sys.argv[2:])
Oracle(sys.argv[1]).enter({"sim-0": amount}, group, member)
print("fits", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("uses", "verdict"),
    [
        ([(80, 1, 0), (7, 2, 0)], "double grant"),
        ([(40, 1, 0), (40, 2, 0), (1, 3, 0)], "overfilled card"),
        ([(40, 1, 0), (40, 1, 0), (20, 1, 1), (20, 1, 2), (1, 1, 3)], "overfilled card"),
        ([(20, 1, 1), (80, 2, 0)], "double grant"),
    ],
    ids=["exclusive", "shares", "inside a share", "nested, its parent gone"],
)
def test_the_oracle_rejects_only_the_use_that_exceeds_the_capacity(machine, uses, verdict):
    users = [[sys.executable, "-S", "-c", USER, machine.folder, *use] for use in uses]
    for user in users[:-1]:
        assert machine.start(user, cwd=HERE).stdout.readline() == "fits\n"
    assert f"Violation: {verdict}" in machine.execute(users[-1], cwd=HERE).stderr
