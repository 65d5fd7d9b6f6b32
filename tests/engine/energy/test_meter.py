"""Meter on RAPL's files."""

import asyncio
import gc
import os
import shutil
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hwlease
from engine.energy.rigs import INTEL_RANGE, SMALL_RANGE, Zone, joules, open_descriptors
from hwlease.engine.energy import totals
from support import until


@pytest.fixture
def meter(package):
    with hwlease.Meter() as meter:
        yield meter


@pytest.fixture
def wrapping_meter(wrapping):
    with hwlease.Meter() as meter:
        yield meter


def test_a_window_has_the_figures_of_a_report(meter, package):
    package.advance(1000)
    with meter.window("epoch") as window:
        package.advance(uj=12_345_678)
    package.advance(1000)
    assert (window.total_j, window.shared_j, window.lease_j) == (12.345678, 12.345678, None)
    assert (window.complete, window.missing, window.reason) == (True, (), None)
    assert (
        window.to_dict().items() >= {"name": "epoch", "seconds": window.seconds, "total_j": 12.345678}.items()
    )
    assert window.seconds > 0 and "12.3 J" in repr(window)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, SMALL_RANGE - 1), st.integers(0, 3)), max_size=30))
def test_windows_nest_and_overlap_in_any_order(wrapping_meter, wrapping, moves):
    windows, used_uj, entered = [wrapping_meter.window() for _ in range(4)], [0] * 4, set()
    for step_uj, chosen in [*moves, *((0, each) for each in range(4))]:
        wrapping.advance(uj=step_uj)
        for each in entered:
            used_uj[each] += step_uj
        if chosen in entered:
            windows[chosen].__exit__()
        else:
            windows[chosen].__enter__()
        entered ^= {chosen}
    assert [window.total_j for window in windows] == pytest.approx([uj / 1e6 for uj in used_uj], abs=1e-7)


def test_windows_in_many_threads_agree(wrapping_meter, wrapping):
    inside = threading.Barrier(8, action=lambda: wrapping.advance(100))
    outside = threading.Barrier(8)

    def work(_):
        totals = []
        for _ in range(20):
            with wrapping_meter.window() as window:
                inside.wait()
            totals.append(window.total_j)
            outside.wait()
        return totals

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [[100] * 20] * 8


def test_a_decorator_sums_its_calls_and_counts_recursion_once(meter, package):
    @meter.window("step")
    def step(depth):
        package.advance(2)
        return step(depth - 1) if depth else "done"

    assert step(2) == "done"
    package.advance(100)
    step(0)
    assert (step.window.total_j, step.__name__) == (8, "step")


def test_a_decorator_covers_the_whole_of_a_coroutine_or_a_generator(meter, package):
    @meter.window()
    async def serve():
        await asyncio.sleep(0)
        package.advance(3)

    @meter.window()
    def batches():
        yield 1
        package.advance(4)

    asyncio.run(serve())
    assert list(batches()) == [1]
    assert (serve.window.total_j, batches.window.total_j) == (3, 4)


def test_an_exception_closes_the_window(meter, package):
    with pytest.raises(KeyError), meter.window() as window:
        package.advance(5)
        raise KeyError
    package.advance(5)
    assert window.total_j == 5


def test_a_failed_read_is_skipped(meter, package):
    package.advance(7)
    with meter.window() as window:
        package.advance(10)
        package.show("")
        assert not window.complete
        package.advance(10)
    assert (window.total_j, window.complete) == (20, True)


def test_a_sensor_that_never_reads_gives_no_figure(meter, package):
    package.show("oops")
    with meter.window() as window:
        pass
    assert (window.total_j, window.complete) == (None, False)
    assert "does not hold an integer" in window.reason


def test_a_vanished_zone_keeps_what_it_counted_and_is_named(host, package, quick_sampling):
    other = Zone(host, "intel-rapl:1", "package-1")
    with hwlease.Meter() as meter, meter.window() as window:
        other.advance(5)
        assert window.total_j == 5
        shutil.rmtree(other.folder)
        until(lambda: not window.complete)
        package.advance(30)
    assert joules(window) == {"intel-rapl:0": 30, "intel-rapl:1": 5}
    [missing] = window.missing
    assert missing.startswith("intel-rapl:1 (package-1): not read at the end")


def test_a_zone_that_comes_back_is_read_again(host, package, quick_sampling):
    with hwlease.Meter() as meter, meter.window() as window:
        shutil.rmtree(package.folder)
        until(lambda: not window.complete)
        Zone(host, "intel-rapl:0", "package-0", start_uj=9_000_000)
    assert (window.total_j, window.complete) == (9, True)


@pytest.mark.parametrize(
    ("start_uj", "expected"),
    [(5_000_000, (3, False)), (INTEL_RANGE - 1000, (3.002, True))],
    ids=["restarted", "wrapped meanwhile"],
)
def test_a_zone_that_comes_back_lower(host, quick_sampling, start_uj, expected):
    zone = Zone(host, "intel-rapl:0", "package-0", start_uj=start_uj)
    with hwlease.Meter() as meter, meter.window() as window:
        shutil.rmtree(zone.folder)
        until(lambda: not window.complete)
        zone = Zone(host, "intel-rapl:0", "package-0", start_uj=1000)
        zone.wait_until_sampled(meter)
        zone.advance(3)
    assert (window.total_j, window.complete) == expected


def test_a_wrap_across_a_failed_read_is_exact(wrapping_meter, wrapping):
    wrapping.advance(100)
    with wrapping_meter.window() as window:
        wrapping.show("")
        assert not window.complete
        wrapping.advance(200)
    assert (window.total_j, window.complete) == (200, True)


@pytest.mark.parametrize(("wrong_j", "words"), [(0, "reset"), (4009, "stepped back"), (200_000, "jumped")])
def test_one_wrong_reading_adds_nothing(host, wrong_j, words):
    zone = Zone(host, "intel-rapl:0", "package-0", start_uj=4000_000_000)
    with hwlease.Meter() as meter, meter.window() as window:
        zone.advance(10)
        assert window.total_j == 10
        zone.show(wrong_j * 1_000_000)
        assert window.total_j == 10
        zone.advance(5)
    assert (window.total_j, window.complete) == (15, False) and words in window.missing[0]


def test_short_windows_have_no_figure_while_the_counter_is_frozen(package, quick_sampling, monkeypatch):
    def short_window():
        with meter.window() as window:
            pass
        return window.total_j, window.complete

    with hwlease.Meter() as meter:
        package.advance(1)
        assert short_window() == (0, True)
        with monkeypatch.context() as patch:
            patch.setattr(totals, "FROZEN_S", 0)
            patch.setattr(totals, "LONGEST_STEP_S", 0.05)
            until(lambda: short_window() == (None, False))
        package.advance(1)
        until(lambda: short_window() == (0, True))


def test_a_counter_that_restarts_in_a_suspend_is_not_taken_for_a_wrap(meter, package, suspend):
    with meter.window() as window:
        package.advance(50)
        assert window.total_j == 50
        suspend(30)
        package.show(1)
    assert (window.total_j, window.complete) == (50, False)
    assert "suspended" in window.missing[0]


def test_a_process_stopped_for_long_enough_to_miss_a_wrap_says_so(host):
    Zone(host, "intel-rapl:0", "package-0", range_uj=1_000_000)
    program = """if True:
        import os, signal, hwlease, hwlease_rapl.sensors
        hwlease_rapl.sensors.INTERVAL_S = 0.01
        with hwlease.Meter() as meter, meter.window() as window:
            os.kill(os.getpid(), signal.SIGSTOP)
        print(window.complete, *window.missing)
    """
    process = host.start([sys.executable, "-c", program])
    os.waitpid(process.pid, os.WUNTRACED)
    time.sleep(1.1)  # This is the gap between readings that the test is about.
    process.send_signal(signal.SIGCONT)
    output = process.communicate()[0]
    assert output.startswith("False") and "long enough to hide a wrap" in output


def test_a_fifo_in_place_of_a_counter_is_a_failed_read(package):
    package.file.unlink()
    os.mkfifo(package.file)
    with hwlease.Meter() as meter, meter.window() as window:
        pass
    assert window.total_j is None and "cannot read" in window.reason


def test_a_host_without_sensors_gives_the_reason_and_starts_no_thread(host):
    threads = threading.active_count()
    with hwlease.Meter() as meter, meter.window() as window:
        assert threading.active_count() == threads
    assert (window.total_j, window.complete, window.reason) == (None, False, "no sensor found")


def test_memory_does_not_grow_with_windows(meter):
    step = meter.window()(lambda: None)

    def work():
        for _ in range(1000):
            with meter.window():
                step()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = work()
        assert work() - before < 4000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("end", [hwlease.Meter.close, id], ids=["closed", "forgotten"])
def test_a_meter_leaves_no_file_or_thread(package, end):
    gc.collect()
    before = open_descriptors(), threading.active_count()
    meter = hwlease.Meter()
    assert open_descriptors() > before[0]
    end(meter)
    del meter
    until(lambda: (open_descriptors(), threading.active_count()) == before)


def test_a_window_keeps_the_sampler_running_after_its_meter_is_dropped(package):
    gc.collect()
    before = open_descriptors(), threading.active_count()
    window = hwlease.Meter().window()
    gc.collect()
    with window:
        package.advance(3)
    assert (window.total_j, window.complete) == (3, True)
    del window
    until(lambda: (open_descriptors(), threading.active_count()) == before)


def test_misuse_is_explained(meter, package):
    assert meter.window().reason == "the window has not been entered"
    with pytest.raises(hwlease.UsageError, match="parentheses"):
        meter.window(print)
    with meter.window() as outliving:
        package.advance(3)
        assert outliving.total_j == 3
        meter.close()
    assert (outliving.total_j, outliving.complete) == (3, False)
    with pytest.raises(hwlease.UsageError, match="closed"), meter.window():
        pass


def test_a_forked_child_measures_on_its_own_and_leaves_its_parent_alone(host, package):
    program = """if True:
        import os, sys, hwlease
        def show(uj):
            with open(sys.argv[1], "r+") as file:
                file.write(f"{uj:<23}")
        with hwlease.Meter() as meter, meter.window() as outer:
            if child := os.fork():
                os.waitpid(child, 0)
                show(5_000_000)
            else:
                with meter.window() as inner:
                    show(2_000_000)
                print(inner.total_j, inner.complete)
        print(outer.total_j, outer.complete)
    """
    assert host.python(program, package.file).splitlines() == ["2.0 True", "None False", "5.0 True"]


def test_metadata_describes_the_cpu(host, meter):
    host.add_file("/proc/cpuinfo", "vendor_id\t: GenuineIntel\nmodel name\t: Xeon 9000\nflags\t: sse\n")
    assert meter.metadata["model"] == "Xeon 9000"
