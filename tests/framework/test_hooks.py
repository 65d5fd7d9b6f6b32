"""Hooks are called through pluggy, one plugin at a time."""

from importlib import import_module

import pytest

from hwlease.framework.advice import SHIPPED


def devices(machine):
    return sorted(device["key"] for device in machine.ls()["devices"])


@pytest.mark.parametrize("option", ["wrapper", "hookwrapper"])
def test_a_wrapper_is_refused_by_name_and_affects_no_other_plugin(machine, vendor, option):
    vendor("good", count=1)
    vendor("wraps", f"@hookimpl({option}=True)\ndef hwlease_enumerate():\n    yield\n    return []")
    backend = machine.backend("wraps")
    assert backend["status"] == "failed"
    assert "hwlease_enumerate is a wrapper" in backend["detail"]
    assert devices(machine) == ["good-0"]


def test_a_hook_under_another_name_answers_for_its_own_plugin_only(machine, vendor):
    source = """
        del hwlease_enumerate
        @hookimpl(specname="hwlease_enumerate", tryfirst=True)
        def list_cards():
            return [Device(index=0, name="X1", uuid="renamed-0")]
    """
    vendor("renamed", source)
    vendor("good", count=1)
    assert devices(machine) == ["good-0", "renamed-0"]


def test_a_parameter_with_a_default_gets_its_value(machine, vendor):
    source = """
        @hookimpl
        def hwlease_visible_env(devices=()):
            return {"ACME_VISIBLE_DEVICES": ",".join(device.visible_id for device in devices)}
    """
    vendor("acme", source)
    assert machine.dry_run("-n", "2")["env"]["ACME_VISIBLE_DEVICES"] == "0,1"


def test_an_entry_point_may_name_extras(machine, vendor):
    vendor("acme", count=1)
    (machine.folder / "site/plug_acme-1.0.dist-info/entry_points.txt").write_text(
        "[hwlease]\nacme = plug_acme [gpu]"
    )
    assert devices(machine) == ["acme-0"]


@pytest.mark.parametrize("name", SHIPPED)
def test_the_advice_for_a_missing_plugin_agrees_with_that_plugin(machine, name):
    plugin = import_module(f"hwlease_{name}")
    assert SHIPPED[name].aliases == plugin.hwlease_traits().aliases
    machine.add_tool(f"{SHIPPED[name].tool} *")
    assert plugin.hwlease_detect(machine)


def test_a_plugin_may_be_an_object_that_cannot_be_hashed(machine, vendor):
    source = """
        import dataclasses
        @dataclasses.dataclass
        class Cards:
            @hookimpl
            def hwlease_detect(self):
                return Detection(priority=60, evidence="a test")
            @hookimpl
            def hwlease_enumerate(self):
                return [Device(index=0, name="X1", uuid="object-0")]
        cards = Cards()
    """
    vendor("acme", source)
    (machine.folder / "site/plug_acme-1.0.dist-info/entry_points.txt").write_text(
        "[hwlease]\nacme = plug_acme:cards"
    )
    vendor("good", count=1)
    assert devices(machine) == ["good-0", "object-0"]


def test_a_tool_that_cannot_be_forked_is_a_shortage_and_no_fault_of_the_backend(machine, vendor):
    source = """
        @hookimpl
        def hwlease_enumerate(host):
            def no_processes(*_, **__):
                raise BlockingIOError(11, "Resource temporarily unavailable")
            subprocess.Popen = no_processes
            host.run(["true"])
    """
    vendor("acme", source)
    done = machine.hwlease("run", "--", "true")
    assert done.returncode == 125
    assert done.stderr.startswith("hwlease: cannot start another process")
