def test_the_public_modules_load_on_first_use(machine):
    program = """
import sys, hwlease
imported = {name for name in sys.modules if name.startswith("hwlease.")}
assert imported == {"hwlease._base", "hwlease._base.lazy", "hwlease._base.version"}
hwlease.compat.DeviceManager, hwlease.testing.FakeHost, hwlease.toolkit.Tool, hwlease.integrations.ray.remote
print(hasattr(hwlease, "absent"), hasattr(hwlease.integrations, "absent"))
"""
    assert machine.python(program).split() == ["False", "False"]
