import sys
import threading

import pytest

import hwlease
from hwlease import hookimpl
from hwlease.cli.commands import load_command
from hwlease.engine.pool import make_request
from hwlease.framework import manager, site_hooks
from hwlease.framework import plugin as plugin_module
from site_plugins import install_site
from support import HWLEASE


@pytest.fixture
def site(sim, monkeypatch):
    """`site(name, hook=function, ...)` makes a plugin in this process, and returns its module's name."""
    sim.enter(monkeypatch)
    monkeypatch.setattr(site_hooks, "_warned", set())
    monkeypatch.setattr(site_hooks, "_hung", {})
    monkeypatch.setattr(plugin_module, "_site_plugins", {})

    def make(name, **hooks):
        module = type(sys)(name)
        for hook, function in hooks.items():
            marked = function if hasattr(function, "hwlease_impl") else hookimpl(function)
            setattr(module, f"hwlease_{hook}", marked)
        monkeypatch.setitem(sys.modules, name, module)
        return name

    return make


def states(plugins):
    return {device.index: device.state for device in hwlease.discover(plugins=plugins).devices}


def test_devices_are_dropped_renamed_and_marked(site):
    def adjust(devices):
        first, second, third, _ = devices
        return [
            third.replace(healthy=False, fault="drained"),
            second.replace(state="busy"),
            first.replace(name="Ours"),
        ]

    plugins = [site("rules", adjust_devices=adjust)]
    assert states(plugins) == {0: "free", 1: "busy", 2: "unhealthy"}
    with (pool := hwlease.Pool(plugins=plugins)).acquire() as lease:
        assert [(device.index, device.name) for device in lease.devices] == [(0, "Ours")]
        assert pool.try_acquire() is None


def test_a_hidden_device_stays_hidden(site, monkeypatch):
    monkeypatch.setenv("SIM_VISIBLE_DEVICES", "2,1")
    plugins = [site("rules", adjust_devices=lambda devices: [d.replace(state="free") for d in devices][::-1])]
    assert states(plugins) == {0: "hidden", 1: "free", 2: "free", 3: "hidden"}
    with hwlease.Pool(plugins=plugins).acquire(2) as lease:
        assert lease.env["SIM_VISIBLE_DEVICES"] == "2,1"


@pytest.mark.parametrize(
    ("adjust", "problem"),
    [
        (lambda devices: [devices[0].replace(uuid="other")], "changed the uuid of device 0"),
        (lambda devices: [devices[0].replace(visible_id="3")], "changed the visible_id"),
        (lambda devices: [hwlease.Device(index=9, name="New")], "device 9 that it was not given"),
        (lambda devices: "all", "return a list"),
        (lambda devices: 1 / 0, "ZeroDivisionError"),
        (lambda devices: sys.exit(3), "SystemExit"),
    ],
)
def test_a_bad_answer_costs_one_warning(site, capfd, adjust, problem):
    plugins = [site("rules", adjust_devices=adjust)]
    assert states(plugins) == states(plugins) == dict.fromkeys(range(4), "free")
    [warning] = capfd.readouterr().err.splitlines()
    assert "the rules plugin" in warning and problem in warning


def test_a_hook_that_hangs_is_passed_over_until_it_returns(site, capfd, monkeypatch):
    monkeypatch.setenv("HWLEASE_PROBE_TIMEOUT", "0.05")
    may_return, calls = threading.Event(), []
    pool = hwlease.Pool(plugins=[site("rules", adjust_request=lambda: calls.append(1) or may_return.wait())])
    try:
        pool.acquire().release()
        pool.acquire().release()
    finally:
        may_return.set()
        site_hooks._hung["rules", "adjust_request"].join()
    assert calls == [1]
    assert "hwlease_adjust_request did not return in 0.05 s" in capfd.readouterr().err


def test_each_hook_gets_the_answer_of_the_one_before(site):
    def appending(letter, **marks):
        return hookimpl(**marks)(lambda request: request.replace(name=request.name + letter))

    plugins = [
        site("a", adjust_request=appending("a", trylast=True)),
        site("b", adjust_request=appending("b")),
        site("c", adjust_request=lambda request: request.replace(devices=-1)),
        site("d", adjust_request=appending("d", tryfirst=True)),
        site("e", adjust_request=lambda request: request.replace(time_limit_s=60)),
    ]
    with hwlease.Pool(plugins=plugins).try_acquire(name="-") as lease:
        assert lease.name == "-dba" and lease.until and len(lease.devices) == 1


def test_a_request_that_is_returned_as_it_came_means_the_same(site):
    seen = []
    pool = hwlease.Pool(
        plugins=[site("rules", adjust_request=lambda request: seen.append(request) or request)]
    )
    with pool.acquire(device_ids="1-2", memory="25%", allow="busy") as share, pool.acquire(cpus=1) as cpus:
        assert ([device.index for device in share.devices], share.memory_mib) == ([1, 2], 20480)
        assert (cpus.devices, len(cpus.cpus)) == ((), 1)
    assert [request.device_count for request in seen] == [2, 0]


def test_job_env_adds_and_removes_but_cannot_show_other_devices(site, capfd, monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    seen = []

    def job_env(lease):
        seen.append(lease)
        return {"SCRATCH": f"/scratch/{lease.id}", "SECRET": None, "SIM_VISIBLE_DEVICES": "0,1,2,3"}

    with hwlease.Pool(plugins=[site("rules", job_env=job_env)]).acquire(name="n", memory="1G") as lease:
        environ = lease.environ()
        assert environ["SCRATCH"] == lease.env["SCRATCH"] == f"/scratch/{lease.id}"
    assert environ["SIM_VISIBLE_DEVICES"] == "3" and "PATH" in environ and "SECRET" not in environ
    assert seen == [hwlease.LeaseInfo(lease.id, "n", None, lease.devices, 1024, lease.memory_fraction, ())]
    assert "ignoring the rules plugin's SIM_VISIBLE_DEVICES" in capfd.readouterr().err


def test_detect_switches_a_site_plugin_off(site, capfd):
    assert len(states([site("off", detect=lambda: None, adjust_devices=lambda devices: devices[:1])])) == 4
    [off] = [each for each in hwlease.discover(plugins=["off"]).backends if each.name == "off"]
    assert (off.status, off.detail) == ("absent", "it is not set up on this host")
    assert not capfd.readouterr().err
    assert (
        len(states([site("broken", detect=lambda: 1 / 0, adjust_devices=lambda devices: devices[:1])])) == 4
    )
    assert "the broken plugin" in capfd.readouterr().err


def test_a_backend_still_needs_detect(site):
    backends = hwlease.discover(
        plugins=[site("half", enumerate=lambda host: [], job_env=lambda lease: {})]
    ).backends
    assert "has no hwlease_detect" in next(each.detail for each in backends if each.name == "half")


@pytest.mark.parametrize(("drops", "reason"), [(False, "may come back"), (True, "out of use")])
def test_a_drain_holds_back_a_waiter_and_an_undrain_wakes_it(site, drops, reason):
    drained, reasons = set(), []

    def adjust(devices):
        if drops and drained:
            return []
        return [device.replace(healthy=device.index not in drained) for device in devices]

    pool = hwlease.Pool(plugins=[site("rules", adjust_devices=adjust)])
    held = pool.acquire(device_ids=0)
    wait = pool._service.wait_for_lease(make_request(device_ids=0), None, reasons.append)
    next(wait)
    drained.add(0)
    held.release()
    while len(reasons) < 2:
        wait.send([])
    assert reason in reasons[1]
    drained.clear()
    with pytest.raises(StopIteration) as stop:
        while True:
            wait.send([])
    with stop.value.value as lease:
        assert [device.index for device in lease.devices] == [0]


POLICY = """
@hookimpl
def hwlease_adjust_request(host, request):
    host.warn("limits.toml has a mistake")
    if request.device_count > 2:
        raise hwlease.Unsatisfiable("ask for 2 devices at most")
    return request.replace(name=f"{request.name}!")

@hookimpl
def hwlease_adjust_devices(devices):
    return [device.replace(healthy=not os.path.exists(f"drain{device.index}")) for device in devices]

@hookimpl
def hwlease_job_env(lease):
    print("noise")
    return {"NAME": lease.name}
"""


def test_the_command_line_follows_the_hooks(sim):
    install_site(sim, POLICY)
    (sim.folder / "drain3").touch()
    done = sim.hwlease("run", "-q", "--name", "a", "--", "sh", "-c", "echo $NAME $SIM_VISIBLE_DEVICES")
    assert (done.stdout, done.stderr) == ("a! 2\n", "hwlease: site: limits.toml has a mistake\nnoise\n")
    assert sim.dry_run("--name", "b")["env"]["NAME"] == "b!"
    refused = sim.hwlease("run", "--device", "1-3", "--", "true")
    assert refused.returncode == 69
    assert "the site plugin refuses the request: ask for 2 devices at most" in refused.stderr


def test_a_running_batch_leaves_a_drained_device(sim):
    install_site(sim, POLICY)
    job = "echo $SIM_VISIBLE_DEVICES >> used; touch drain$SIM_VISIBLE_DEVICES\n"
    assert sim.hwlease("batch", "-j", "1", "-", input=job * 3).returncode == 0
    assert (sim.folder / "used").read_text().split() == ["3", "2", "1"]


@pytest.mark.parametrize(
    ("add", "problem"),
    [
        (lambda parser: parser.add_argument("--report"), "has --report already"),
        (lambda parser: parser.add_argument("--label", dest="name"), "has name already"),
        (lambda parser: parser.add_argument("--label", required=True), "is required"),
        (lambda parser: parser.add_argument("--label", help="50% less"), "the rules plugin"),
    ],
)
def test_flags_that_do_not_fit_are_left_out(site, capfd, monkeypatch, add, problem):
    modules = [
        site("rules", add_options=lambda parser: (parser.add_argument("--half"), add(parser))),
        site("other", add_options=lambda parser: parser.add_argument("--idle", help="the other's flag")),
    ]
    plugins = manager.Plugins
    monkeypatch.setattr(manager, "Plugins", lambda environ: plugins(environ, modules))
    shown = load_command("run").parser.format_help()
    assert "the other's flag" in shown and "--half" not in shown
    assert problem in capfd.readouterr().err


def test_a_dry_run_of_a_batch_shows_a_refusal(sim):
    install_site(sim, "@hookimpl\ndef hwlease_adjust_request():\n    raise hwlease.Unsatisfiable('closed')")
    done = sim.ask("batch", "--dry-run", "--repeat", "1", "--", "true")
    assert (done.returncode, done.stdout) == (69, "") and "closed" in done.stderr


def test_a_site_plugin_that_cannot_be_imported_costs_a_warning(sim):
    install_site(sim, "import a_missing_module\n@hookimpl\ndef hwlease_adjust_request(): pass")
    done = sim.execute([HWLEASE, "run", "-q", "--", "true"])
    assert done.returncode == 0 and done.stderr.count("going on without the site plugin") == 1
