"""Mistakes that other energy meters have made."""

import json

import hwlease
from engine.energy.rigs import AMD_RANGE, DRAM_RANGE, INTEL_RANGE, Zone, joules, obey_file_modes


def test_a_long_window_sees_every_wrap(wrapping, quick_sampling):
    """https://github.com/ml-energy/zeus/issues/91"""
    with hwlease.Meter() as meter, meter.window() as window:
        for _ in range(7):
            wrapping.advance(200)
            wrapping.wait_until_sampled(meter)
    assert (window.total_j, window.complete) == (1400, True)


def test_each_zone_wraps_at_its_own_range(host):
    """https://github.com/hubblo-org/scaphandre/issues/280"""
    package = Zone(host, "intel-rapl:0", "package-0", start_uj=INTEL_RANGE - 5)
    dram = Zone(host, "intel-rapl:0:0", "dram", DRAM_RANGE, start_uj=DRAM_RANGE - 5)
    with hwlease.Meter() as meter, meter.window() as window:
        package.advance(30)
        dram.advance(4)
    assert joules(window) == {"intel-rapl:0": 30, "intel-rapl:0:0": 4}
    assert window.complete


def test_a_wrap_with_no_known_range_is_dropped_and_flagged(host):
    """https://github.com/mlco2/codecarbon/issues/1309"""
    package = Zone(host, "intel-rapl:0", "package-0", start_uj=INTEL_RANGE - 20_000_000)
    package.range_file.unlink()
    with hwlease.Meter() as meter, meter.window() as window:
        package.advance(10)
        assert (window.total_j, window.complete) == (10, True)
        package.advance(50)
    assert (window.total_j, window.complete) == (10, False)
    assert "no known range" in window.missing[0]


def test_mirrored_dies_count_once(host):
    """https://github.com/mlco2/codecarbon/issues/1274"""
    host.add_file("/proc/cpuinfo", "processor\t: 0\nvendor_id\t: AuthenticAMD\n")
    dies = [Zone(host, f"intel-rapl:{die}", f"package-0-die-{die}", AMD_RANGE) for die in range(2)]
    with hwlease.Meter() as meter, meter.window() as window:
        for die in dies:
            die.advance(68)
    assert window.total_j == 68
    assert joules(window) == {"intel-rapl:0": 68, "intel-rapl:1": 68}


def test_overlapping_zones_are_shown_but_not_added(host):
    """https://github.com/mlco2/codecarbon/pull/950"""
    used = {
        Zone(host, "intel-rapl:0", "package-0"): 4,
        Zone(host, "intel-rapl:0:0", "core"): 2,
        Zone(host, "intel-rapl:0:1", "uncore"): 1,
        Zone(host, "intel-rapl:1", "psys"): 9,
        Zone(host, "intel-rapl-mmio:0", "package-0"): 4,
    }
    with hwlease.Meter() as meter, meter.window() as window:
        for zone, amount in used.items():
            zone.advance(amount)
    assert window.total_j == 4
    assert joules(window) == {zone.id: amount for zone, amount in used.items()}


def test_a_denied_counter_gives_a_reason_and_a_fix_and_the_job_runs(host, package):
    """https://github.com/Helmholtz-AI-Energy/perun/issues/49"""
    package.file.chmod(0)
    done = host.hwlease(
        "run", "-n", "0", "--report", "r.json", "--", "echo", "ran", preexec_fn=obey_file_modes
    )
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "denied" in done.stderr and "hwlease doctor" in done.stderr
    energy = json.loads((host.folder / "r.json").read_text())["energy"]
    assert (energy["total_j"], energy["complete"]) == (None, False)
    assert "denied" in energy["reason"] and energy["missing"][0].startswith("intel-rapl:0 (package-0): ")
    advice = host.hwlease("doctor", preexec_fn=obey_file_modes).stdout
    assert "/etc/udev/rules.d" in advice and "CVE-2020-8694" in advice
