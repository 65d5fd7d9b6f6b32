"""Several backends on one host: ranking, masks and variables."""

import pytest

from acme import install_plugin

ONE_CARD = """<nvidia_smi_log><attached_gpus>1</attached_gpus><gpu id="00000000:3B:00.0">
<product_name>T1</product_name><uuid>GPU-0a0a0a0a-1111-2222-3333-444444444444</uuid>
<pci><pci_bus_id>00000000:3B:00.0</pci_bus_id></pci></gpu></nvidia_smi_log>
"""

SITE = """
import hwlease

@hwlease.hookimpl
def hwlease_detect():
    return hwlease.Detection(priority=100, evidence="site policy")

@hwlease.hookimpl
def hwlease_enumerate():
    return [hwlease.Device(index=7, visible_id="0", name="Ours", pci="3b:00.0")]

@hwlease.hookimpl
def hwlease_visible_env(devices):
    return {"CUDA_VISIBLE_DEVICES": ",".join(device.visible_id for device in devices)}
"""


def test_a_site_plugin_replaces_a_shipped_one_and_their_leases_exclude_each_other(machine):
    machine.environ["HWLEASE_NO_LIBRARIES"] = "1"
    machine.add_tool("nvidia-smi -q -x", ONE_CARD)
    install_plugin(machine, "site", SITE)
    shipped = {"HWLEASE_PLUGINS": "-site"}
    assert [(device["backend"], device["name"]) for device in machine.ls()["devices"]] == [("site", "Ours")]
    assert "is outranked by site" in machine.ask("doctor").stdout
    assert machine.dry_run()["env"]["CUDA_VISIBLE_DEVICES"] == "0"
    for holder, requester in ((None, shipped), (shipped, None)):
        job = machine.hold(env=holder)
        assert not machine.granted(env=requester)
        job.communicate()
    assert machine.granted(env=shipped)


def test_ranking_is_per_device(machine, vendor):
    vendor("wide", hardware="card", count=3, priority=50)
    vendor("narrow", hardware="card", count=1, priority=60)
    vendor("other", count=1, priority=10)
    listing = machine.ls()
    owners = [(device["key"], device["backend"]) for device in listing["devices"]]
    assert owners == [("card-0", "narrow"), ("card-1", "wide"), ("card-2", "wide"), ("other-0", "other")]
    assert "2 devices, 1 outranked (a test)" in [backend["detail"] for backend in listing["backends"]]


def test_a_job_sees_one_vendor_and_that_vendor_sets_a_variable_that_two_share(machine, vendor):
    vendor("high", variable="SHARED", priority=70)
    vendor("low", variable="SHARED", priority=10)
    vendor("apart", variable="APART")

    def seen(*request):
        return machine.hwlease(
            "run", *request, "--", "sh", "-c", "echo ${SHARED-unset}/${APART-unset}"
        ).stdout

    assert seen("--backend", "high") == seen("--backend", "low") == "1/\n"
    assert seen("--backend", "apart", "-n", "2") == "/0,1\n"
    assert seen("--cpus", "1") == "/\n"


@pytest.mark.parametrize(
    ("mask", "visible"), [(None, [0, 1, 2]), ("2, 0", [0, 2]), ("1,1,9", [1]), ("", []), ("-1", [])]
)
def test_without_a_mask_hook_the_plugins_own_variable_lists_visible_ids(machine, vendor, mask, visible):
    vendor("acme", count=3)
    devices = machine.ls(**{} if mask is None else {"ACME_VISIBLE_DEVICES": mask})["devices"]
    assert len(devices) == 3
    assert [device["index"] for device in devices if device["state"] != "hidden"] == visible


def test_a_job_gets_devices_in_the_order_of_the_mask(machine, vendor):
    vendor("acme", count=3)
    assert machine.dry_run("-n", "2", ACME_VISIBLE_DEVICES="2,0")["env"]["ACME_VISIBLE_DEVICES"] == "2,0"


def test_each_of_a_plugins_variables_limits_it(machine, vendor):
    two = """
    @hookimpl
    def hwlease_visible_env(devices):
        return dict.fromkeys(("OLD", "NEW"), ",".join(device.visible_id for device in devices))
    """
    vendor("acme", two, count=3)
    devices = machine.ls(OLD="1,2", NEW="0,2")["devices"]
    assert [device["index"] for device in devices if device["state"] != "hidden"] == [2]


WAITS_FOR_OTHER_BACKENDS = """
@hookimpl
def hwlease_enumerate(host):
    open(host.path(f"/{__name__}"), "w").close()
    while len(host.find("", "plug_.*")) < int(host.environ["EXPECTED"]):
        time.sleep(0.01)
    return [Device(index=0, name="X1", uuid=__name__)]
"""


def test_backends_are_enumerated_at_the_same_time(machine, vendor):
    for name in "abc":
        vendor(name, WAITS_FOR_OTHER_BACKENDS)
    assert len(machine.ls(EXPECTED="3")["devices"]) == 3


def test_only_the_backends_that_could_serve_are_enumerated(machine, vendor):
    for name in "abc":
        vendor(name, WAITS_FOR_OTHER_BACKENDS)
    assert machine.granted("--cpus", "1", env={"EXPECTED": "1"})
    assert machine.listdir("/") == []
    assert machine.granted("--backend", "B", env={"EXPECTED": "1"})
    assert machine.listdir("/") == ["plug_b"]


def test_a_driver_is_never_started_in_the_caller(machine, vendor):
    vendor("acme", "@hookimpl\ndef hwlease_enumerate(): return [Device(index=0, name=str(os.getpid()))]")
    program = "import hwlease, os; print(hwlease.discover().devices[0].name, os.getpid())"
    assert len(set(machine.python(program).split())) == 2
