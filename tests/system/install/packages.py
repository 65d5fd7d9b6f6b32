"""What `make dist` has built, and the Pythons to install it on."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from functools import cache
from pathlib import Path

from support import REPOSITORY

PLUGINS = sorted(project.parent.name for project in REPOSITORY.glob("plugins/*/pyproject.toml"))
EVERYTHING = [None, *PLUGINS]
"""All of our packages. None stands for the core."""


def built(plugin, suffix):
    files = list(REPOSITORY.glob(f"dist/{package(plugin)}-*{suffix}"))
    assert len(files) == 1, f"run `make dist` first; found {files}"
    return files[0]


def package(plugin):
    return f"hwlease_{plugin}" if plugin else "hwlease"


def metadata(plugin):
    with zipfile.ZipFile(built(plugin, ".whl")) as wheel:
        [name] = (name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
        return message_from_bytes(wheel.read(name))


def third_party_requirements():
    """Return the other packages that the core and the plugins require, without extras."""
    lines = {line for each in EVERYTHING for line in metadata(each).get_all("Requires-Dist", ())}
    return sorted(line for line in lines if "extra ==" not in line and not line.startswith("hwlease"))


@cache
def pythons():
    """Return the path of each Python 3 on PATH or in pyenv, by its minor version."""
    folders = os.get_exec_path()
    if shutil.which("pyenv"):
        root = subprocess.run(["pyenv", "root"], capture_output=True, text=True).stdout.strip()
        folders = [*Path(root).glob("versions/3.*/bin"), *folders]
    found = {sys.version_info.minor: sys.executable}
    for path in (path for folder in folders for path in Path(folder).glob("python3.*")):
        name = re.fullmatch(r"python3\.(\d\d)", path.name)
        if name and int(name[1]) not in found and _runs(path):
            found[int(name[1])] = str(path)
    return found


def _runs(python):
    """Return whether a Python can make a venv. A pyenv shim may not run, and ensurepip may be missing."""
    return subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode == 0
