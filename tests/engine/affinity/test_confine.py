"""Confining a running process, with real threads, a real BLAS and real Numba kernels."""

import os
from pathlib import Path

import numpy
import pytest

import hwlease
from acme import install_plugin
from hwlease.engine.affinity.pinning import pin_process

KERNEL = """
        @numba.njit(parallel=True)
        def workers():
            ids = numpy.empty(64, numpy.int64)
            for i in numba.prange(64):
                ids[i] = numba.get_thread_id()
            return ids
"""


@pytest.mark.parametrize(
    ("cpus", "cause"),
    [
        ([], "is empty"),
        ("", "is empty"),
        ([0, 0], "CPU 0 is repeated"),
        ("0-1,1", "CPU 1 is repeated"),
        ([-1], "-1, which is negative"),
        ([0.0], "not a whole number"),
        (["0"], "not a whole number"),
        ([True], "not a whole number"),
        (numpy.zeros((1, 2), int), "not a whole number"),
        ("3-1", "not a CPU list"),
        (4, "not a list of CPUs"),
        (None, "not a list of CPUs"),
        (range(10**12), "longer than 65536"),
        ([10**30], "not available to this process"),
    ],
)
def test_a_bad_list_is_named_and_changes_nothing(cpus, cause):
    before = os.sched_getaffinity(0), dict(os.environ)
    with pytest.raises(ValueError, match=cause) as raised:
        hwlease.confine(cpus)
    assert isinstance(raised.value, hwlease.Error)
    assert (os.sched_getaffinity(0), dict(os.environ)) == before


def test_cpus_that_the_kernel_drops_are_noticed():
    before = os.sched_getaffinity(0)
    for cpus in ([min(before), 60000], [60000]):
        with pytest.raises(ValueError, match="cannot pin to CPUs 60000"):
            pin_process(cpus)
        assert os.sched_getaffinity(0) == before


def test_blocks_can_follow_one_another_and_each_is_undone(check):
    check("""
        import threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        pinned_thread = threading.Thread(target=threading.Event().wait, daemon=True)
        pinned_thread.start()
        os.sched_setaffinity(pinned_thread.native_id, [B])
        before = dict(os.environ)
        with hwlease.confine([A]):
            assert masks() == {(A,)}
            with hwlease.confine(f"{A},{B}"):
                assert (masks(), os.environ["OMP_NUM_THREADS"]) == ({ALL}, "2")
            assert (masks(), os.environ["OMP_NUM_THREADS"]) == ({(A,)}, "1")
            assert hwlease.partition(ranks=2) == [(A,), (B,)]
        assert (masks(), dict(os.environ)) == ({ALL, (B,)}, before)

        first, second = hwlease.confine([A]), hwlease.confine([B])
        first.restore()
        second.restore()
        assert (masks(), dict(os.environ)) == ({ALL, (B,)}, before)
        assert "numba" not in sys.modules
    """)


def test_no_thread_escapes_while_threads_are_being_created(check, compile_library):
    library = compile_library(Path(__file__).with_name("spawner.c"), "libspawner.so", "-pthread")
    program = """
        import ctypes
        from hwlease.engine.affinity.pinning import pin_process
        spawner = ctypes.CDLL(sys.argv[1])
        spawner.start(4)
        for cpu in [A, B] * 6:
            pin_process([cpu])
            assert masks() == {(cpu,)}
        spawner.stop()
    """
    check(program, library)


def test_a_thread_that_a_listing_skips_is_still_pinned(check):
    check("""
        import threading
        from hwlease.engine.affinity.pinning import pin_process
        skipped = threading.Thread(target=threading.Event().wait, daemon=True)
        skipped.start()
        listdir = os.listdir
        def skip_once(path):
            os.listdir = listdir
            return [name for name in listdir(path) if name != str(skipped.native_id)]
        os.listdir = skip_once
        pin_process([A])
        assert os.listdir is listdir and masks() == {(A,)}
    """)


def test_a_thread_that_appears_after_its_parent_was_moved_is_pinned(check):
    """The stand-in for a thread inside clone() stays active until a new thread with the old mask exists."""
    check("""
        import threading
        from hwlease.engine.affinity import pinning
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        late = threading.Thread(target=threading.Event().wait, daemon=True)
        answers, real = [0.0, 0.0], pinning._cpu_s_if_active
        def in_clone(thread):
            if answers:
                return answers.pop()
            late.start()
            os.sched_setaffinity(late.native_id, ALL)
            pinning._cpu_s_if_active = real
        assert real(threading.get_native_id()) > 0
        pinning._cpu_s_if_active = in_clone
        pinning.pin_process([A])
        assert late.is_alive() and masks() == {(A,)}
    """)


def test_a_loaded_blas_is_pinned_resized_and_restored(check):
    check("""
        import threadpoolctl
        def sizes():
            return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        with hwlease.confine([A]):
            import numpy
            assert sizes() == {1}
        assert sizes() == {2}
        ones = numpy.ones((300, 300))
        assert (ones @ ones)[0, 0] == 300 and len(os.listdir("/proc/self/task")) > 1
        with hwlease.confine(numpy.array([B])):
            assert (ones @ ones)[0, 0] == 300
            assert (sizes(), masks()) == ({1}, {(B,)})
        assert (sizes(), masks()) == ({2}, {ALL})
    """)


def test_an_imported_numba_is_sized_without_being_started(check):
    check(f"""
        import multiprocessing, numba, numpy
        {KERNEL}
        with hwlease.confine([B]):
            multiprocessing.set_start_method("spawn")
            try:
                sys.exit(f"{{numba.threading_layer()}} has started, and forked children may die of it")
            except ValueError:
                pass
            assert (set(workers()), masks()) == ({{0}}, {{(B,)}})
        assert (numba.get_num_threads(), masks()) == (2, {{ALL}})

        from hwlease.compat.unilab import apply_env_cpu_runtime
        apply_env_cpu_runtime([A])
        assert (len(set(workers())), numba.get_num_threads(), masks()) == (1, 1, {{(A,)}})
        assert numba.njit(lambda: 7)() == 7
    """)


def test_a_numba_imported_later_is_sized_and_still_compiles_afterwards(check):
    check(f"""
        from hwlease.compat.unilab import apply_env_cpu_runtime
        outermost = hwlease.confine(ALL)
        apply_env_cpu_runtime([B])
        import numba, numpy
        {KERNEL}
        assert (set(workers()), numba.config.NUMBA_NUM_THREADS, masks()) == ({{0}}, 1, {{(B,)}})
        outermost.restore()
        assert numba.njit(lambda: 7)() == 7
        assert os.environ["HWLEASE_THREAD_VARS"] == "NUMBA_NUM_THREADS"
    """)


@pytest.mark.parametrize(("ours", "expected"), [("", "2"), ("NUMBA_NUM_THREADS", "1")])
def test_only_the_users_own_numba_size_is_left_alone(check, ours, expected):
    program = """
        import numba
        hwlease.confine([A])
        print(numba.get_num_threads())
    """
    assert check(program, NUMBA_NUM_THREADS="2", HWLEASE_THREAD_VARS=ours).strip() == expected


def test_the_drop_in_ignores_none_and_off_linux_only_caps_the_pools(check):
    check("""
        import numpy, threadpoolctl, warnings
        from hwlease.compat.unilab import apply_env_cpu_runtime
        before = dict(os.environ)
        apply_env_cpu_runtime(None)
        assert dict(os.environ) == before
        del os.sched_setaffinity, os.sched_getaffinity
        with warnings.catch_warnings(record=True) as caught:
            apply_env_cpu_runtime([A])
        assert "needs Linux" in str(caught[0].message)
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
        assert (os.environ["NUMBA_NUM_THREADS"], masks()) == ("1", {ALL})
    """)


@pytest.mark.parametrize(
    ("fixed", "changed"), [(None, ["OTHER_THREADS"]), (["OTHER_THREADS"], ["JSON_THREADS"])]
)
def test_variables_that_must_not_change_are_left_alone(machine, check, fixed, changed):
    source = f"""
        from hwlease import Detection, hookimpl
        hwlease_detect = hookimpl(lambda: Detection(priority=1, evidence="a test"))
        hwlease_thread_env = hookimpl(lambda: {{"JSON_THREADS": "1", "OTHER_THREADS": "1"}})
        hwlease_limit_threads = hookimpl(lambda: lambda: None)
        if {fixed}:
            hwlease_fixed_thread_vars = hookimpl(lambda: {fixed})
    """
    install_plugin(machine, "pools", source)
    program = f"""
        import json
        hwlease.confine([A])
        assert [name for name in os.environ if name.endswith("_THREADS")] == {changed}
    """
    check(program, HWLEASE_PLUGINS="pools")
