"""Fixtures for installing outside the checkout, from an index that must never be asked for hwlease."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support import REPOSITORY
from system.install.index import Index
from system.install.packages import pythons, third_party_requirements


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    server = Index(tmp_path_factory.mktemp("index"))
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def fill_index(index):
    """`fill_index(python, requirements)` copies third-party wheels from the real index into the local one."""
    done = set()

    def fill(python, requirements):
        if (key := (python, *requirements)) not in done:
            call(sys.executable, "-m", "pip", "--python", python, "wheel", "-w", index.folder, *requirements)
            done.add(key)

    return fill


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """A new git repository that holds a copy of the working tree."""
    folder = tmp_path_factory.mktemp("clone")
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY)
    for name in listed.split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        call(*git, *step)
    return folder


@pytest.fixture(params=["oldest", "newest"])
def python(request):
    if request.param == "oldest" and 10 not in pythons():
        pytest.skip("found no Python 3.10 on PATH or in pyenv")
    return pythons()[10 if request.param == "oldest" else max(pythons())]


class User:
    """A user with an empty home folder, whose installers use only the local index."""

    def __init__(self, home, python, index):
        self.home, self.python, self.index = home, python, index
        self.environ = {
            "HOME": str(home),
            "PATH": os.pathsep.join([f"{home}/venv/bin", f"{home}/.local/bin", os.environ["PATH"]]),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": index.url,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_DEFAULT_INDEX": index.url,
            "UV_NO_CONFIG": "1",
            "UV_PYTHON": python,
            "UV_PYTHON_DOWNLOADS": "never",
            "PIPX_DEFAULT_PYTHON": python,
            "HWLEASE_DIR": str(home / "store"),
            "HWLEASE_LAB_DIR": str(home / "lab"),
        }

    def run(self, *command, cwd=None, **variables):
        output = call(*command, cwd=cwd or self.home, env=self.environ | variables)
        assert not self.index.asked_for_ours(), command
        return output

    def make_venv(self):
        self.run(self.python, "-m", "venv", "venv")

    def installed(self):
        return {
            path.name.partition("-")[0] for path in self.home.glob("venv/lib/*/site-packages/*.dist-info")
        }

    def check(self, plugins):
        """Assert that exactly these plugins are installed, that each loads, and that a job runs."""
        backends = json.loads(self.run("hwlease", "ls", "--json"))["backends"]
        assert {each["name"] for each in backends} - {"builtin", "sim"} == set(plugins)
        assert {each["status"] for each in backends} <= {"ok", "absent"}, backends
        job = [
            "run",
            "-n",
            "2",
            "--cpus",
            "1",
            "--report",
            "report.json",
            "--",
            "printenv",
            "HWLEASE_DEVICES",
        ]
        assert self.run("hwlease", *job, HWLEASE_SIMULATE="4") == "sim-2,sim-3\n"
        assert json.loads((self.home / "report.json").read_text())["exit_code"] == 0


@pytest.fixture
def user(tmp_path, python, index, fill_index):
    fill_index(python, ["hatchling", "pip", *third_party_requirements()])
    index.asked_for_ours()
    return User(tmp_path, python, index)
