"""`hwlease lab init`, and what the plugin does before it."""

import os
import stat

import pytest

import hwlease
from hwlease.testing import Conformance
from users import ADA, needs_users


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}


def test_nothing_happens_before_init(no_lab):
    no_lab.machine.add_file("/var/lib/hwlease/limits.toml", "max_devices = 0")
    program = """
import sys, hwlease
hwlease.Pool().acquire().release()
print([name for name in sys.modules if "hwlease_lab" in name or "toolkit" in name])
"""
    assert no_lab.machine.python(program) == "['hwlease_lab']\n"
    assert os.listdir(no_lab.folder) == ["limits.toml"]
    for arguments in (["usage"], ["drain", "0"], ["undrain", "0"]):
        with pytest.raises(hwlease.UsageError, match="first run `hwlease lab init`"):
            no_lab(*arguments)


def test_init_sets_the_modes_whatever_the_umask(no_lab):
    umask = os.umask(0o077)
    try:
        no_lab("init")
        no_lab("drain", "0")
    finally:
        os.umask(umask)
    assert modes(no_lab.folder) == {"hwlease": 0o755, "drains": 0o755, "usage": 0o1777, "limits.toml": 0o644}
    assert modes(no_lab.folder / "drains")["sim-0.json"] == 0o644


def test_init_again_repairs_the_folder_keeps_the_limits_and_checks_them(lab):
    text = "max_devics = 2\n[users.nobody-here]\nmax_devices = 1\n"
    (lab.folder / "limits.toml").write_text(text)
    (lab.folder / "limits.toml").chmod(0o600)
    (lab.folder / "usage").rmdir()
    said = lab("init").err
    assert "did you mean max_devices?" in said and "'nobody-here', but there is no such user" in said
    assert (lab.folder / "limits.toml").read_text() == text
    assert (modes(lab.folder)["usage"], modes(lab.folder)["limits.toml"]) == (0o1777, 0o644)


def test_deleting_all_drains_with_their_folder_keeps_the_limits(lab, capfd):
    (lab.folder / "limits.toml").write_text("max_devices = 1")
    (lab.folder / "drains").rmdir()
    with pytest.raises(hwlease.Unsatisfiable, match="at most 1 device"):
        hwlease.Pool().acquire(devices=2)
    assert (lab.faults(), capfd.readouterr().err) == ({}, "")
    with pytest.raises(hwlease.Error, match="run `hwlease lab init` again"):
        lab("drain", "0")


def test_a_folder_with_another_use_keeps_its_mode(no_lab, tmp_path, monkeypatch):
    tmp_path.chmod(0o750)
    monkeypatch.setenv("HWLEASE_LAB_DIR", str(tmp_path))
    assert f"users who cannot enter {tmp_path}" in no_lab("init").err
    assert modes(tmp_path)[tmp_path.name] == 0o750


@needs_users
def test_a_user_cannot_init_and_root_does_not_adopt_a_users_folder(no_lab):
    done = no_lab.as_user(ADA, "lab", "init")
    assert done.returncode == 2 and "run `sudo hwlease lab init`" in done.stderr
    no_lab.folder.mkdir(parents=True)
    os.chown(no_lab.folder, ADA, ADA)
    with pytest.raises(hwlease.UsageError, match=f"belongs to {ADA}"):
        no_lab("init")


class TestLab(Conformance):
    """The conformance suite on a host with a limit."""

    plugin = "hwlease_lab"

    def populate(self, host):
        host.environ["HWLEASE_LAB_DIR"] = host.path("/lab")
        host.add_file("/lab/limits.toml", 'max_time_limit = "1h"')
        for name in ("usage", "drains"):
            os.mkdir(host.path(f"/lab/{name}"), 0o755)
