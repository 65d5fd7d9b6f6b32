"""Tasks and actors on a real cluster: two nodes of two simulated devices, and one of another vendor."""

import json
import tempfile

import pytest

from support import REPOSITORY, until
from system.engines.cluster import HEAD, Cluster, Node
from system.engines.namespace import Namespace

pytestmark = [pytest.mark.engines, pytest.mark.timeout(300)]

ACME = """
import hwlease

@hwlease.hookimpl
def hwlease_detect(host):
    return hwlease.Detection(priority=60, evidence="a test")

@hwlease.hookimpl
def hwlease_traits():
    return hwlease.Traits(runtime_files="*/acme-runtime")

@hwlease.hookimpl
def hwlease_enumerate(host):
    return [hwlease.Device(index=0, name="Acme X1", uuid="acme-0")]

@hwlease.hookimpl
def hwlease_visible_env(devices):
    return {"CUDA_VISIBLE_DEVICES": ",".join(device.visible_id for device in devices)}
"""


def acme_node(folder):
    """Make a node whose vendor uses CUDA_VISIBLE_DEVICES, which Ray empties there for tasks without GPUs."""
    site = folder / "site"
    (record := site / "hwlease_acme-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: hwlease-acme\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[hwlease]\nacme = hwlease_acme\n")
    (site / "hwlease_acme.py").write_text(ACME)
    return Node(folder, PYTHONPATH=str(site), HWLEASE_PLUGINS="acme", RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="1")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    nodes = [Node(folder / name, HWLEASE_SIMULATE="2") for name in "ab"] + [acme_node(folder / "c")]
    with tempfile.TemporaryDirectory(prefix="ray") as short, Namespace() as namespace:
        yield Cluster(namespace, short, nodes)
    for node in nodes:
        node.end_processes()


@pytest.fixture(autouse=True)
def no_lease_outlives_its_driver(cluster):
    yield
    for name, node in cluster.nodes.items():
        until(lambda node=node: not node.status()["leases"], f"the leases on node {name} to end")


def test_tasks_fill_every_node_and_share_no_device(cluster, tmp_path):
    with cluster.start_driver(f"""
        @remote(devices=1)
        def meet(number):
            open(f"{tmp_path}/{{number}}", "w").close()
            while len(os.listdir("{tmp_path}")) < 5:
                time.sleep(0.05)
            return describe_worker()
        send(ray.get([meet.remote(number) for number in range(5)]))
    """) as driver:
        placements = sorted(
            (task["node"], len(task["devices"]), task["devices"][0]) for task in driver.receive()
        )
    assert [placement[:2] for placement in placements] == [("a", 1), ("a", 1), ("b", 1), ("b", 1), ("c", 1)]
    assert len(set(placements)) == 5


def test_a_task_goes_to_its_vendor_and_sees_its_devices(cluster):
    with cluster.start_driver("""
        def look(variable):
            return os.environ["NODE"], os.environ[variable], os.environ["MINE"], len(current_lease().devices)
        mine = {"env_vars": {"MINE": "kept"}}
        send(ray.get(remote(backend="acme", runtime_env=mine)(look).remote("CUDA_VISIBLE_DEVICES")))
        pair = remote(devices=2, backend="SIM", resources={"b": 1}, runtime_env=mine)(look)
        send(ray.get(pair.remote(variable="SIM_VISIBLE_DEVICES")))
        send(ray.get(ray.remote(resources={"c": 1})(lambda: os.environ["CUDA_VISIBLE_DEVICES"]).remote()))
    """) as driver:
        assert driver.receive() == ["c", "0", "kept", 1]
        assert driver.receive() == ["b", "0,1", "kept", 2]
        assert driver.receive() == "", "Ray was expected to hide node c's device from an ordinary task"


def test_a_worker_serves_one_task_and_no_ordinary_one(cluster):
    with cluster.start_driver("""
        ordinary = ray.remote(resources={"a": 1})(describe_worker)
        leased = remote(devices=2, resources={"a": 1})(describe_worker)

        @remote(devices=2, resources={"a": 1})
        def fail():
            raise KeyError(os.getpid())

        before = ray.get(ordinary.remote())
        try:
            ray.get(fail.remote())
        except KeyError as error:
            send(error.cause.args[0])
        send([before, *ray.get([leased.remote(), leased.remote()]), ray.get(ordinary.remote())])
    """) as driver:
        failed, (before, first, second, after) = driver.receive(), driver.receive()
    assert len({before["pid"], failed, first["pid"], second["pid"]}) == 4
    assert before["devices"] is after["devices"] is None


def test_a_task_excludes_hwlease_run_until_it_is_killed(cluster):
    node = cluster.nodes["a"]
    with cluster.start_driver("""
        @remote(devices=2, resources={"a": 1}, max_retries=0)
        def hold_devices():
            yield os.getpid()
            time.sleep(1000)

        stream = hold_devices.remote()
        send(pid := ray.get(next(stream)))
        input()
        os.kill(pid, signal.SIGKILL)
        try:
            ray.get(next(stream))
        except ray.exceptions.WorkerCrashedError:
            send("crashed")
        input()
    """) as driver:
        driver.receive()
        assert [lease["name"] for lease in node.status()["leases"]] == ["ray:hold_devices"]
        assert node.hwlease("run", "--wait", "0", "--", "true").returncode == 75
        assert cluster.nodes["b"].hwlease("run", "-n", "2", "--wait", "0", "--", "true").returncode == 0
        driver.resume()
        assert driver.receive() == "crashed"
        assert node.hwlease("run", "-n", "2", "--wait", "30", "--", "true").returncode == 0
        driver.resume()


def test_a_task_waits_for_a_job_outside_ray(cluster):
    node = cluster.nodes["b"]
    with (
        node.hold("-n", "1") as job,
        cluster.start_driver("""
        try:
            ray.get(remote(devices=2, resources={"b": 1}, timeout=0.1)(describe_worker).remote())
        except hwlease.Timeout:
            send("timeout")
        send(ray.get(remote(devices=1, resources={"b": 1})(describe_worker).remote()))
        send(ray.get(remote(devices=2, resources={"b": 1})(describe_worker).remote()))
    """) as driver,
    ):
        assert driver.receive() == "timeout"
        (held,) = (lease for lease in node.status()["leases"] if lease["id"] == job.lease_id)
        beside = driver.receive()["devices"]
        assert beside != held["devices"]
        until(lambda: [waiter for waiter in node.status()["waiting"] if waiter["request"]["devices"] == 2])
        job.communicate()
        assert sorted(driver.receive()["devices"]) == sorted(beside + held["devices"])


def test_ray_can_retry_a_task_that_timed_out(cluster, tmp_path):
    program = f"""
        import tempfile

        class AttemptCounter:
            def __reduce__(self):  # Each attempt loads its arguments before it asks for a lease.
                return tempfile.mkdtemp, (None, None, "{tmp_path}")

        retries = dict(timeout=0, retry_exceptions=[hwlease.Timeout], max_retries=-1)
        task = remote(backend="acme", **retries)(lambda counter: describe_worker())
        send(ray.get(task.remote(AttemptCounter())))
    """
    with cluster.nodes["c"].hold() as job, cluster.start_driver(program) as driver:
        until(lambda: len(list(tmp_path.iterdir())) >= 2, "a second attempt")
        job.communicate()
        assert driver.receive()["node"] == "c"


def test_a_task_that_owns_an_object_keeps_its_lease_until_that_is_dropped(cluster):
    node = cluster.nodes["c"]
    with cluster.start_driver("""
        boxed = ray.get(remote(backend="acme")(lambda: [ray.put("weights")]).remote())
        send(ray.get(boxed[0]))
        input()
        del boxed
        input()
    """) as driver:
        assert driver.receive() == "weights"
        assert node.hwlease("run", "--wait", "1", "--", "true").returncode == 75
        driver.resume()
        assert node.hwlease("run", "--wait", "30", "--", "true").returncode == 0
        driver.resume()


def test_an_actor_holds_its_lease_from_init_until_it_exits(cluster):
    node = cluster.nodes["a"]
    with cluster.start_driver("""
        class Base:
            def __init__(self):
                self.seen = os.environ["SIM_VISIBLE_DEVICES"]

        @remote(devices=2, resources={"a": 1})
        class Trainer(Base):
            def __init__(self, label):
                super().__init__()
                self.label = label

            async def look(self):
                return self.label, self.seen, type(self)("twin").seen

        @remote
        class Plain:
            def count(self):
                return len(current_lease().devices)

        try:
            Trainer.remote()
        except TypeError as error:
            send(str(error))
        trainer = Trainer.remote(label="mine")
        send(ray.get(trainer.look.remote()))
        input()
        ray.kill(trainer)
        plain = Plain.remote()
        send(ray.get(plain.count.remote()))
        input()
    """) as driver:
        assert "label" in driver.receive()
        assert driver.receive() == ["mine", "0,1", "0,1"]
        assert node.hwlease("run", "--wait", "0", "--", "true").returncode == 75
        driver.resume()
        assert driver.receive() == 1
        until(lambda: "ray:Trainer" not in [lease["name"] for lease in node.status()["leases"]])
        driver.resume()


@pytest.mark.parametrize(
    ("variables", "outcome"),
    [({"CUDA_VISIBLE_DEVICES": "0,1"}, "runtime has already started"), ({}, "the body ran")],
    ids=["another card too", "the node's only card"],
)
def test_a_task_is_refused_once_the_runtime_has_started_on_other_cards(cluster, tmp_path, variables, outcome):
    with cluster.start_driver(f"""
        def start_runtime():
            os.environ.update({variables})
            return open("{tmp_path}/acme-runtime", "w")

        class Tensor:
            def __reduce__(self):  # Unpickling it starts the runtime, as a device tensor would.
                return start_runtime, ()

        try:
            send(ray.get(remote(backend="acme")(lambda tensor: "the body ran").remote(Tensor())))
        except hwlease.Error as error:
            send(str(error.cause))
    """) as driver:
        assert outcome in driver.receive()


def test_the_sweep_example_gathers_a_report_for_each_trial(cluster, tmp_path):
    sweep = cluster.start(REPOSITORY / "examples/ray_sweep.py", HEAD, "--output", tmp_path / "sweep.json")
    _, stderr = sweep.communicate()
    assert sweep.returncode == 0, stderr
    trials = json.loads((tmp_path / "sweep.json").read_text())
    assert [(trial["report"]["exit_code"], len(trial["report"]["devices"])) for trial in trials] == [
        (0, 1)
    ] * 6
    assert min(trials, key=lambda trial: trial["loss"])["rate"] == 0.3
