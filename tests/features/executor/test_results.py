"""What comes back from a task, whatever the task does."""

import asyncio
import concurrent.futures
import functools
import inspect
import linecache
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
import tracemalloc
from types import ModuleType, SimpleNamespace

import pytest

import hwlease
from hwlease.features.executor.context import current_context
from hwlease.features.executor.pickling import Pickler, ResultPickler
from hwlease.features.executor.tasks import Call


class Picky(ValueError):
    def __init__(self, step, loss):
        super().__init__(f"loss {loss} at step {step}")
        self.step = step


class Unloadable(Exception):
    def __reduce__(self):
        return int, ("no number",)


def fail(error_class, *arguments):
    raise error_class(*arguments)


def test_results_and_exceptions_of_a_reused_worker(pool, monkeypatch):
    monkeypatch.setattr("hwlease.features.executor.scheduler._IDLE_S", 60)
    source, cell = "def ratio():\n    return 1 / 0\n", {}
    monkeypatch.setitem(linecache.cache, "/no/cell.py", (0, None, source.splitlines(True), "/no/cell.py"))
    exec(compile(source, "/no/cell.py", "exec"), cell)

    class Model:
        version = 1

    @functools.cache
    def load():
        return os.urandom(8)

    with hwlease.Executor(1, max_tasks_per_child=None) as executor:
        assert isinstance(executor, concurrent.futures.Executor)
        first = executor.submit(lambda fn, *, key: (os.getpid(), os.environ[key], fn), 1, key="HWLEASE_ID")
        pid, lease_id, _ = first.result()
        assert (first.report.id, first.report.exit_code, len(first.report.devices)) == (lease_id, 0, 1)

        picky = executor.submit(fail, Picky, 7, 0.5)
        error = picky.exception()
        assert (type(error), str(error), error.step) == (Picky, "loss 0.5 at step 7", 7)
        assert "raise error_class(*arguments)" in "".join(traceback.format_exception(error))
        assert picky.report.exit_code == 1
        assert "return 1 / 0" in str(executor.submit(cell["ratio"]).exception().__cause__)

        for task, message in [
            (threading.Lock, "returned a result that cannot be pickled"),
            (lambda: fail(KeyError, threading.Lock()), "raised KeyError.*cannot be pickled"),
            (Unloadable, "returned a result that cannot be unpickled"),
            (lambda: fail(Unloadable, "why"), "Unloadable: why.*cannot be unpickled"),
            (functools.partial(print, Unloadable()), "task print cannot be loaded in its process"),
            (functools.partial(print, threading.Lock()), "task print cannot be pickled"),
        ]:
            with pytest.raises(hwlease.Error, match=message):
                executor.submit(task).result()

        model = executor.submit(Model)
        Model.version = 2
        assert type(model.result()) is Model and Model.version == 2
        assert executor.submit(load).result() == executor.submit(lambda: load()).result()

        config = {}
        futures = [executor.submit(dict, config) for config["seed"] in range(3)]
        assert [future.result()["seed"] for future in futures] == [0, 1, 2]

        large = os.urandom(1 << 20) * 5
        assert executor.submit(bytearray, large).result() == large
        assert executor.submit(lambda: sys.stdin.read()).result() == ""
        assert executor.submit(lambda: bool(os.fork()) and os.wait()[1]).result() == 0
        executor.submit(os.chdir, "/")
        assert executor.submit(os.getcwd).result() == os.getcwd()
        squares = executor.map(functools.partial(pow, mod=100), range(11), [2] * 20, chunksize=4)
        assert list(squares) == [number**2 % 100 for number in range(11)]

        async def in_a_loop():
            return await asyncio.get_running_loop().run_in_executor(executor, os.getpid)

        assert asyncio.run(in_a_loop()) == pid
        monkeypatch.setenv("SEED", "7")
        assert executor.submit(os.getenv, "SEED").result() == "7"


def test_a_task_that_ends_its_process_fails_alone(pool):
    with hwlease.Executor() as executor:
        killed = executor.submit(signal.raise_signal, signal.SIGKILL)
        vanished, exited = executor.submit(os._exit, 0), executor.submit(sys.exit, 3)
        raised, fine = executor.submit(int, "x"), executor.submit(os.getenv, "HWLEASE_DEVICES")
    assert "killed by SIGKILL" in str(killed.exception()) and killed.report.signal == signal.SIGKILL
    assert "without a result" in str(vanished.exception())
    assert "sys.exit(3)" in str(exited.exception()) and exited.report.exit_code == 3
    assert isinstance(raised.exception(), ValueError) and raised.report.exit_code == 1
    assert fine.result() == fine.report.devices[0].key and fine.report.exit_code == 0


def test_a_worker_that_cannot_start_fails_its_task(pool, monkeypatch):
    with hwlease.Executor() as executor:
        executor.submit(abs, 1).result()
        monkeypatch.setattr(sys, "executable", "/no/python")
        future = executor.submit(abs, 1)
    assert isinstance(future.exception(), hwlease.CommandError) and future.report.ended == "not_started"


def test_what_a_task_leaves_running_is_ended_and_its_result_is_kept(pool, monkeypatch):
    said = queue.SimpleQueue()
    monkeypatch.setattr("hwlease.features.executor.worker._SLOW_EXIT_S", 0)
    monkeypatch.setattr("hwlease.features.executor.worker.notify", said.put)

    def task():
        threading.Thread(target=signal.pause).start()
        return os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "600")

    with pytest.raises(KeyboardInterrupt), hwlease.Executor() as executor:
        future = executor.submit(task)
        assert "task task is over, but its process still waits" in said.get()
        raise KeyboardInterrupt
    assert not os.path.exists(f"/proc/{future.result()}")


def test_bad_arguments_are_refused(pool):
    with pytest.raises(hwlease.Unsatisfiable):
        hwlease.Executor(devices=3)
    for arguments in ({"max_workers": 0}, {"max_tasks_per_child": 1.5}, {"memory": "x"}, {"timeout": "x"}):
        with pytest.raises(hwlease.UsageError):
            hwlease.Executor(**arguments)
    with hwlease.Executor() as executor:
        with pytest.raises(hwlease.UsageError, match="takes a function"):
            executor.submit(None)
        with pytest.raises(hwlease.UsageError, match="chunksize"):
            executor.map(abs, [1], chunksize=0)
    with pytest.raises(RuntimeError, match="after shutdown") as refusal:
        executor.submit(abs, 1)
    assert isinstance(refusal.value, hwlease.Error)


def test_the_executor_takes_every_argument_of_acquire(pool):
    assert set(inspect.signature(pool.acquire).parameters) < set(
        inspect.signature(hwlease.Executor).parameters
    )


def test_waiting_tasks_share_their_function_and_large_arguments():
    table, data, context = list(range(10_000)), bytearray(1 << 20), current_context()
    tracemalloc.start()
    try:
        calls = [Call.of("", context, lambda *_: table, (number, data), {}) for number in range(50)]
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(calls) == 50 and used < 1.5 * len(data)


def test_a_class_with_a_cached_property_is_pickled():
    class Data:
        @functools.cached_property
        def rows(self):
            return [1]

    data = pickle.loads(b"".join(Pickler().pieces_of(Data())))
    assert data.rows == [1] and data.rows is data.rows


def test_a_module_with_a_class_of_its_own_is_pickled_by_name(monkeypatch):
    class CudnnModule(ModuleType):
        pass

    monkeypatch.setitem(sys.modules, "cudnn", cudnn := CudnnModule("cudnn"))
    assert pickle.loads(b"".join(Pickler().pieces_of(lambda: cudnn)))() is cudnn


def test_a_tensor_comes_back_on_the_cpu(monkeypatch):
    class Tensor:
        def __init__(self, kind):
            self.device, self.requires_grad = SimpleNamespace(type=kind), False

        def detach(self, *_):
            return self

        requires_grad_ = detach

        def cpu(self):
            return Tensor("cpu")

        def __reduce_ex__(self, protocol):
            return str, (self.device.type,)

    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor))
    pickled = b"".join(ResultPickler({}).pieces_of({"loss": Tensor("cuda")}))
    assert pickle.loads(pickled) == {"loss": "cpu"}
