"""Which plugins are imported, and under which names."""

import json
import sys
import sysconfig
from pathlib import Path

import pytest

import hwlease
from support import REPOSITORY

RECORDS_ITS_IMPORT = "open(os.environ['HOME'] + '.' + __name__, 'w').close()"


def keys(listing):
    return [device["key"] for device in listing["devices"]]


def add_entry_point(machine, name, target):
    """Install another distribution whose entry point names a module that is already installed."""
    info = machine.folder / "site" / f"also_{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: also_{name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[hwlease]\n{name} = {target}\n")


@pytest.mark.parametrize("setting", ["-fatal", "GOOD, cpu"])
def test_a_plugin_that_is_switched_off_is_not_even_imported(machine, vendor, setting):
    vendor("good")
    vendor("fatal", "os._exit(1)")
    listing = machine.ls(HWLEASE_PLUGINS=setting)
    assert keys(listing) == ["good-0", "good-1"]
    [fatal] = [backend for backend in listing["backends"] if backend["name"] == "fatal"]
    assert (fatal["status"], fatal["detail"]) == ("absent", "switched off by HWLEASE_PLUGINS")


def test_mistakes_in_the_selection_are_pointed_out(machine):
    assert "not installed" in machine.backend("cuad", HWLEASE_PLUGINS="cuad")["detail"]
    done = machine.ask("ls", env={"HWLEASE_PLUGINS": "cuda,-rapl"})
    assert done.returncode == 2
    assert "mixes two forms" in done.stderr


def test_two_plugins_of_one_name_are_both_named_and_neither_is_imported(machine, vendor):
    vendor("good")
    vendor("acme", RECORDS_ITS_IMPORT, distribution="acme_one")
    vendor("acme", RECORDS_ITS_IMPORT, distribution="acme_two")
    vendor("builtin", RECORDS_ITS_IMPORT)
    listing = machine.ls()
    assert keys(listing) == ["good-0", "good-1"]
    failed = {b["name"]: b["detail"] for b in listing["backends"] if b["status"] == "failed"}
    assert (
        failed["acme"] == "two plugins are named acme: acme_one (from acme_one) and acme_two (from acme_two)"
    )
    assert failed["plug_builtin"].startswith("two plugins are named builtin")
    assert not list(machine.folder.glob("home.*"))


def test_two_names_for_one_module_load_it_once(machine, vendor):
    vendor("acme")
    add_entry_point(machine, "acme", "plug_acme")
    add_entry_point(machine, "beta", "plug_acme")
    assert keys(machine.ls()) == ["acme-0", "acme-1"]
    assert machine.backend("beta")["detail"] == "plug_acme is loaded already, as the backend acme"
    assert machine.backend("beta", HWLEASE_PLUGINS="-acme")["status"] == "ok"


def test_an_entry_point_may_name_an_object(machine, vendor):
    vendor("acme", "class Newer:\n    hwlease_detect = staticmethod(hwlease_detect)\nnewer = Newer()")
    add_entry_point(machine, "newer", "plug_acme:newer")
    add_entry_point(machine, "lost", "plug_acme:lost")
    statuses = {backend["name"]: backend["status"] for backend in machine.ls()["backends"]}
    assert (statuses["newer"], statuses["lost"]) == ("ok", "failed")


def test_an_application_passes_modules_without_an_entry_point(machine, vendor):
    vendor("acme")
    vendor("own")
    site = machine.folder / "site"
    (site / "plug_own-1.0.dist-info" / "entry_points.txt").unlink()
    (machine.folder / "app").mkdir()
    (site / "plug_own.py").rename(machine.folder / "app" / "hwlease_own.py")
    program = """if True:
        import hwlease, json, os
        modules = ["app.hwlease_own", "plug_acme", "app.absent"]
        def statuses(setting):
            os.environ["HWLEASE_PLUGINS"] = setting
            found = hwlease.discover(plugins=modules).backends
            return {b.name: b.status for b in found if b.name in ("own", "acme", "plug_acme", "absent")}
        with hwlease.Pool(plugins=modules).acquire(backend="own") as lease:
            print(json.dumps([lease.env["OWN_VISIBLE_DEVICES"], statuses("acme"), statuses("-own")]))
    """
    shown, only_acme, without_own = json.loads(machine.python(program))
    assert shown == "1"
    assert only_acme == {"own": "ok", "acme": "ok", "absent": "failed"}
    assert without_own == {"own": "absent", "acme": "ok", "absent": "failed"}


@pytest.mark.parametrize("plugins", ["hwlease_acme", [json], [""], None])
def test_plugins_must_be_a_list_of_names(plugins):
    with pytest.raises(hwlease.UsageError, match="list of importable module names"):
        hwlease.discover(plugins=plugins)


@pytest.fixture
def core_alone(machine):
    """`core_alone(*arguments)` runs hwlease with its dependencies installed, but with no plugin."""
    site = machine.folder / "core-alone"
    site.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "hwlease" not in entry.name:
            (site / entry.name).symlink_to(entry)
    path = {"PYTHONPATH": f"{REPOSITORY / 'core'}:{site}"}
    return lambda *arguments: machine.execute([sys.executable, "-S", "-m", "hwlease", *arguments], env=path)


def test_the_refusal_names_first_the_plugins_whose_hardware_is_here(machine, core_alone):
    machine.add_tool("mx-smi *")
    machine.add_file("/dev/davinci0")
    done = core_alone("run", "--", "true")
    assert done.returncode == 69
    order = sorted(("cuda", "ascend", "metax"), key=lambda name: done.stderr.index(f"hwlease-{name}"))
    assert order == ["ascend", "metax", "cuda"]
    assert "/dev/davinci0 is here" in done.stderr
    assert "HWLEASE_SIMULATE=4" in done.stderr
    assert core_alone("run", "--cpus", "1", "--", "true").returncode == 0


@pytest.mark.parametrize(("name", "plugin"), [("cuda", "cuda"), ("NVIDIA", "cuda"), ("npu", "ascend")])
def test_asking_for_a_missing_backend_names_the_plugin_to_install(core_alone, name, plugin):
    done = core_alone("run", "--backend", name, "--", "true")
    assert done.returncode == 69
    assert f"install hwlease-{plugin}" in done.stderr


def test_a_backend_that_is_switched_off_is_not_said_to_be_missing(machine):
    done = machine.hwlease("run", "--backend", "nvidia", "--", "true", env={"HWLEASE_PLUGINS": "-cuda"})
    assert done.returncode == 69
    assert "switched off by HWLEASE_PLUGINS" in done.stderr
