"""The ways to install with pip."""

import subprocess

import pytest

from system.install.packages import EVERYTHING, PLUGINS, built, package, third_party_requirements

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

IMPORT_ALL = """
import importlib, pkgutil, sys
for name in sys.argv[1:]:
    for module in pkgutil.iter_modules(importlib.import_module(name).__path__, name + "."):
        if module.name != "hwlease_cpu.numba_pool":  # This module needs Numba.
            importlib.import_module(module.name)
"""


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_core_alone_and_then_one_plugin_at_a_time(user, clone, source):
    def located(plugin):
        if source == "git":
            return f"git+{clone.as_uri()}" + (f"#subdirectory=plugins/{plugin}" if plugin else "")
        return built(plugin, ".whl" if source == "wheel" else ".tar.gz")

    user.make_venv()
    user.run("pip", "install", located(None))
    user.check([])
    core_alone = user.installed()
    for plugin in PLUGINS:
        user.run("pip", "install", located(plugin))
        user.check([plugin])
        user.run("python", "-c", IMPORT_ALL, package(plugin))
        # Uninstall its dependencies too, or they could hide one that the next plugin fails to declare.
        user.run("pip", "uninstall", "-y", *(user.installed() - core_alone))


def test_everything_from_a_checkout(user, clone):
    user.make_venv()
    user.run("sh", "-c", "pip install . ./plugins/*/", cwd=clone)
    user.run("pip", "check")
    user.check(PLUGINS)
    for command in (["ls"], ["status"], ["doctor"], ["history"]):
        assert user.run("hwlease", *command, HWLEASE_SIMULATE="4")


def test_the_core_and_a_plugin_from_git_in_one_command(user, clone):
    user.make_venv()
    user.run("pip", "install", f"git+{clone.as_uri()}", f"git+{clone.as_uri()}#subdirectory=plugins/cuda")
    user.check(["cuda"])


def test_a_plugin_may_come_before_the_core(user):
    user.make_venv()
    user.run("pip", "install", built("rapl", ".whl"))
    user.run("pip", "install", built(None, ".whl"))
    user.check(["rapl"])


@pytest.mark.parametrize("python", ["newest"], indirect=True)
def test_the_index_would_notice_a_look_up(user):
    user.make_venv()
    done = subprocess.run(["pip", "install", "hwlease"], env=user.environ, capture_output=True)
    assert (done.returncode, user.index.asked_for_ours()) == (1, {"hwlease"})


@pytest.mark.parametrize("python", ["oldest"], indirect=True)
def test_the_lowest_declared_versions_work(user, fill_index):
    lowest = [line.replace(">=", "==") for line in third_party_requirements()]
    fill_index(user.python, lowest)
    user.make_venv()
    user.run("pip", "install", *lowest, *(built(each, ".whl") for each in EVERYTHING))
    user.check(PLUGINS)
    user.run("python", "-c", IMPORT_ALL, *map(package, PLUGINS))
    for command in (["ls"], ["status"], ["doctor"], ["history"]):
        assert user.run("hwlease", *command, HWLEASE_SIMULATE="4")
