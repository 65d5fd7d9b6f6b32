"""A broken plugin fails its own backend and nothing else."""

import json

import pytest

from hwlease import Device
from hwlease.framework import validation
from support import HWLEASE, gone, until


def hook(name, body, arguments=""):
    return f"@hookimpl\ndef hwlease_{name}({arguments}):\n    {body}\n"


def devices(*fields):
    return hook("enumerate", f"return [{', '.join(f'Device(name=chr(88), {each})' for each in fields)}]")


UNPRINTABLE = "class Mute(Exception):\n    def __str__(self): raise KeyError\n"
SECOND_ENUMERATE = "@hookimpl(specname='hwlease_enumerate')\ndef hwlease_again(): return []"

# For each backend: the source code that breaks it, and text that its `detail` must contain.
FAILING = {
    "syntax": ("def (", "importing plug_syntax: SyntaxError"),
    "dependency": ("import acme_sdk", "No module named 'acme_sdk'"),
    "importexit": ("sys.exit(3)", "importing plug_importexit: SystemExit: 3"),
    "undetecting": ("del hwlease_detect", "has no hwlease_detect"),
    "signature": (hook("enumerate", "return []", "machine"), "wrong signature"),
    "keywords": (hook("enumerate", "return []", "*, host"), "keyword-only"),
    "twice": (SECOND_ENUMERATE, "more than one hwlease_enumerate"),
    "detectraises": (hook("detect", "1 / 0"), "hwlease_detect: ZeroDivisionError"),
    "detectexit": (hook("detect", "sys.exit(0)"), "hwlease_detect: SystemExit"),
    "detectnonsense": (hook("detect", "return True"), "where a hwlease.Detection belongs"),
    "priority": (hook("detect", "return Detection(priority='60', evidence='')"), "priority is '60'"),
    "unprintable": (UNPRINTABLE + hook("detect", "raise Mute"), "Mute"),
    "raises": (hook("enumerate", "raise KeyError('card')"), "hwlease_enumerate: KeyError: 'card'"),
    "driver": (hook("enumerate", "raise DriverError('error -8020', object())"), "error -8020"),
    "exit": (hook("enumerate", "sys.exit('no driver')"), "SystemExit: no driver"),
    "none": (hook("enumerate", "pass"), "return a list of hwlease.Device"),
    "dicts": (hook("enumerate", "return [{'index': 0}]"), "where a hwlease.Device belongs"),
    "endless": (hook("enumerate", "while True: yield Device(index=0, name='X')"), "more than 4096"),
    "nan": (devices("index=0, power_w=float('nan')"), "power_w is nan"),
    "huge": (devices("index=10**30"), "Device.index"),
    "text": (devices("index=0, memory_total_mib='80G'"), "make it int or None"),
    "pids": (devices("index=0, pids=['7']"), "Device.pids holds '7'"),
    "labels": (devices("index=0, labels={'driver': 5}"), "Device.labels holds 5"),
    "state": (devices("index=0, state='idle'"), "make it one of ('free'"),
    "comma": (devices("index=0, uuid='a,b'"), "cannot name a device"),
    "surrogate": (devices("index=0, uuid=chr(0xD800)"), "cannot name a device"),
    "address": (devices("index=0, pci='slot 3'"), "not a PCI address"),
    "twins": (devices("index=0, uuid='a'", "index=1, uuid='A'"), "two devices are both uuid:a"),
    "segfault": (hook("enumerate", "ctypes.string_at(0)"), "crashed"),
    "hardexit": (hook("enumerate", "os._exit(0)"), "crashed or exited"),
    "envraises": (hook("visible_env", "1 / 0"), "hwlease_visible_env: ZeroDivisionError"),
    "envnonsense": (hook("visible_env", "return {'A': 0}"), "is not a variable"),
    "maskexit": (hook("mask", "sys.exit(1)"), "hwlease_mask: SystemExit"),
    "masknonsense": (hook("mask", "return [0]"), "where a hwlease.Device belongs"),
    "maskinvents": (hook("mask", "return [Device(index=0, name='X')]"), "a device that it was not given"),
    "cpusraises": (hook("cpus", "1 / 0"), "hwlease_cpus: ZeroDivisionError"),
    "cpusnonsense": (hook("cpus", "return Cpus(layout=(Cpu(0, None),), allowed=[0])"), "a Cpu holds None"),
}

# Each of these plugins uses a hook, argument or name that this version of hwlease does not have.
NEWER = {
    "hook": hook("reset", "pass"),
    "argument": hook("enumerate", "return []", "host, deadline"),
    "name": "from hwlease import Fabric",
    "module": "import hwlease.fabric",
    "method": hook("detect", "host.ioctl()", "host"),
    "field": devices("index=0, clock_mhz=1"),
}

IN_PYTHON = """
import hwlease, json
with hwlease.Pool().acquire(2, timeout=0) as lease:
    assert lease.spawn(["sh", "-c", 'test "$GOOD_VISIBLE_DEVICES" = 0,1']).wait().exit_code == 0
print(json.dumps(hwlease.discover().to_dict()))
"""


def backends(listing):
    return {backend["name"]: backend for backend in listing["backends"]}


@pytest.fixture
def broken(machine, vendor):
    vendor("good")
    for name, (source, _) in FAILING.items():
        vendor(name, source, priority=70)
    return machine


@pytest.mark.parametrize("through", ["command line", "Python"])
def test_each_fault_fails_one_backend_and_gives_its_reason(broken, through):
    listing = broken.ls() if through == "command line" else json.loads(broken.python(IN_PYTHON))
    assert [device["key"] for device in listing["devices"]] == ["good-0", "good-1"]
    for name, (_, reason) in FAILING.items():
        backend = backends(listing)[name]
        assert backend["status"] == "failed", backend
        assert reason in backend["detail"], backend
        assert backend["fix"], backend


def test_jobs_run_among_broken_plugins_and_doctor_reports_each(broken):
    done = broken.hwlease("run", "-q", "--cpus", "1", "-n", "1", "--", "sh", "-c", "echo $HWLEASE_DEVICES")
    assert (done.returncode, done.stdout, done.stderr) == (0, "good-1\n", "")
    doctor = broken.ask("doctor")
    assert (doctor.returncode, doctor.stderr) == (0, "")
    assert all(f"{name}: to fix it" in doctor.stdout for name in FAILING)
    assert "install acme_sdk where hwlease is installed" in doctor.stdout


@pytest.mark.parametrize("name", ["syntax", "segfault"])
def test_a_broken_backend_that_was_named_fails_loudly(machine, vendor, name):
    vendor("good")
    vendor(name, FAILING[name][0])
    done = machine.hwlease("run", "--backend", name, "--", "true")
    assert done.returncode == 69
    assert FAILING[name][1] in done.stderr
    assert f"HWLEASE_PLUGINS=-{name}" in done.stderr


def test_only_a_plugin_for_a_newer_core_gets_the_advice_to_upgrade(machine, vendor):
    for name, source in NEWER.items():
        vendor(name, source)
    vendor("lacking", "import hwlease_lacking_sdk")
    vendor("tolerant", "@hookimpl(optionalhook=True)\ndef hwlease_reset(): pass")
    found = backends(machine.ls())
    for name in NEWER:
        assert found[name]["status"] == "failed"
        assert "upgrade hwlease" in found[name]["fix"], found[name]
    assert "upgrade" not in found["lacking"]["fix"]
    assert found["tolerant"]["status"] == "ok"


def test_a_fault_in_an_optional_hook_keeps_the_devices(machine, vendor):
    optional = {
        f"{name}{number}": hook(name, body)
        for name in ("energy", "links", "traits", "thread_env")
        for number, body in enumerate(("1 / 0", "sys.exit(1)", "return 7"))
    }
    optional |= {
        "energycrash": hook("energy", "ctypes.string_at(0)"),
        "linksexit": hook("links", "os._exit(1)"),
    }
    for name, source in optional.items():
        vendor(name, source)
    found = backends(machine.json("doctor", "--json"))
    for name in optional:
        assert (found[name]["status"], found[name]["detail"]) == ("ok", "2 devices (a test)")
        assert found[name]["notes"], name
    assert machine.granted("--backend", "linksexit", "-n", "2", "--cpus", "1")


@pytest.mark.parametrize("body", ["1 / 0", "sys.exit(1)", "return 7", "ctypes.string_at(0)"])
def test_a_fault_in_reading_energy_loses_only_the_reading(machine, vendor, body):
    sensor = hook("energy", "return [Sensor(id='rail', name='rail', method='counter', devices=[0, 1])]")
    vendor("acme", sensor + hook("read_energy", body))
    done = machine.hwlease("run", "--report", "report.json", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    energy = json.loads((machine.folder / "report.json").read_text())["energy"]
    assert energy["total_j"] is None
    assert "rail" in json.dumps(energy["missing"])


def test_a_fault_in_limiting_threads_is_a_warning(machine, vendor):
    vendor("acme", hook("limit_threads", "print('noise'); sys.exit(1)"))
    program = """if True:
        import hwlease, os, warnings
        with warnings.catch_warnings(record=True) as caught, hwlease.confine([min(os.sched_getaffinity(0))]):
            print(caught[0].message)
    """
    assert machine.python(program).startswith("the acme plugin could not resize thread pools")


def test_a_job_never_starts_without_its_variables(machine, vendor):
    vendor("acme", hook("visible_env", "return {'ACME': str(1 / (2 - len(devices)))}", "devices"))
    done = machine.hwlease("run", "-n", "2", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "the acme plugin cannot show a job its devices" in done.stderr
    assert machine.status()["leases"] == []


def test_a_reading_may_be_a_whole_number_or_a_fraction():
    device = Device(index=0, name="X1", utilization=37.5, power_w=300, temperature_c=41.5)
    assert validation.devices([device]) == [device]


def test_debugging_shows_the_traceback(machine, vendor):
    vendor("acme", FAILING["raises"][0])
    done = machine.ask("ls", "--json", env={"HWLEASE_DEBUG": "1"})
    assert 'plug_acme.py", line' in done.stderr
    assert backends(json.loads(done.stdout))["acme"]["status"] == "failed"


STUCK_TOOL = '["sh", "-c", "trap \'\' TERM; sleep 600 & echo $PPID $$ $! >> $HOME.pids; wait"]'
HANGING = {
    "tool": hook("enumerate", f"host.run({STUCK_TOOL})", "host"),
    "child": hook("enumerate", f"subprocess.run({STUCK_TOOL})"),
    "blocking": hook(
        "enumerate", "signal.pthread_sigmask(0, signal.valid_signals()); ctypes.PyDLL(None).pause()"
    ),
}


def stuck_pids(machine):
    file = machine.folder / "home.pids"
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


@pytest.mark.parametrize("through", ["command line", "Python"])
def test_a_hang_times_out_and_leaves_nothing_running(machine, vendor, through):
    vendor("good")
    for name, source in HANGING.items():
        vendor(name, source)
    machine.environ["HWLEASE_PROBE_TIMEOUT"] = "2"
    if through == "Python":
        # The program stays alive, to prove that the timeout kills the tools, and not the program's exit.
        program = "import hwlease, json; print(json.dumps(hwlease.discover().to_dict()), flush=True); input()"
        listing = json.loads(machine.start(["python", "-c", program]).stdout.readline())
    else:
        listing = machine.ls()
    statuses = {name: backends(listing)[name]["status"] for name in ("good", *HANGING)}
    assert statuses == {"good": "ok", **dict.fromkeys(HANGING, "timeout")}
    assert "no answer in 2 s" in backends(listing)["blocking"]["detail"]
    assert len(stuck_pids(machine)) == 6
    until(lambda: all(map(gone, stuck_pids(machine))), "the probes and their tools to end")


def test_a_job_runs_beside_a_backend_that_hangs(machine, vendor):
    vendor("good", hook("links", "time.sleep(600)"))
    vendor("blocking", HANGING["blocking"], priority=70)
    assert machine.granted("-n", "2", env={"HWLEASE_PROBE_TIMEOUT": "1.5"})


def test_killing_hwlease_also_kills_a_hung_probe_and_its_tools(machine, vendor):
    vendor("child", HANGING["child"])
    process = machine.start([HWLEASE, "ls"])
    pids = until(lambda: stuck_pids(machine), "the tool to start")
    process.kill()
    until(lambda: all(map(gone, pids)), "the probe and its tools to end")


def test_a_plugins_tools_are_killed_when_it_crashes(machine, vendor):
    crash = (
        "while not os.path.getsize(os.environ['HOME'] + '.pids'): time.sleep(0.01)\n    ctypes.string_at(0)"
    )
    vendor("acme", hook("enumerate", f"subprocess.Popen({STUCK_TOOL})\n    {crash}"))
    (machine.folder / "home.pids").touch()
    assert machine.backend("acme")["status"] == "failed"
    assert len(stuck_pids(machine)) == 3
    until(lambda: all(map(gone, stuck_pids(machine))), "the tools to end")
