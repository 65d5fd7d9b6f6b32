"""The cached list of installed plugins."""

import os
import shutil
import zipfile

import pytest

from acme import PLUGIN, install_plugin


@pytest.fixture(autouse=True)
def empty_cache(machine):
    shutil.rmtree(machine.folder / "home/.cache")


def names(machine):
    return {backend["name"] for backend in machine.ls()["backends"]}


def cache_files(machine):
    return list((machine.folder / "home/.cache/hwlease").glob("entry-points-hwlease-*"))


def test_a_plugin_that_is_installed_renamed_or_removed_is_noticed(machine):
    install_plugin(machine, "first", PLUGIN)
    assert "first" in names(machine)
    install_plugin(machine, "second", PLUGIN)
    assert names(machine) >= {"first", "second"}
    install_plugin(machine, "third", PLUGIN, distribution="plug_second")
    shutil.rmtree(machine.folder / "site/plug_first-1.0.dist-info")
    assert names(machine) & {"first", "second", "third"} == {"third"}


def test_the_cache_avoids_scanning_the_installed_packages(sim):
    def scans():
        return (
            "importlib_metadata" in sim.hwlease("ls", "--json", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        )

    assert (scans(), scans()) == (True, False)
    os.chmod(cache_files(sim)[0], 0o666)
    assert scans()


@pytest.mark.parametrize("damage", [lambda text: text[:20], lambda text: text.replace("cuda", "cudb")])
def test_a_damaged_cache_is_harmless(machine, damage):
    before = names(machine)
    [file] = cache_files(machine)
    file.write_text(damage(file.read_text()))
    assert names(machine) == before


def test_a_plugin_in_an_archive_is_found(machine):
    install_plugin(machine, "zipped", PLUGIN)
    with zipfile.ZipFile(machine.folder / "site.zip", "w") as archive:
        for file in (machine.folder / "site").rglob("*"):
            archive.write(file, file.relative_to(machine.folder / "site"))
    machine.environ["PYTHONPATH"] = str(machine.folder / "site.zip")
    assert machine.backend("zipped")["status"] == "absent"
