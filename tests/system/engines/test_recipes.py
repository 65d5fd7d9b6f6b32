"""The recipes of docs/guides/notebooks.md run as they are printed, with the real libraries."""

import json
import re
import sys
import time
from pathlib import Path

import pytest

from acme import card, plug_in
from support import REPOSITORY, until
from system.engines.namespace import Namespace

pytestmark = [pytest.mark.engines, pytest.mark.timeout(600)]

HERE = Path(__file__).parent
PAGE = REPOSITORY / "docs/guides/notebooks.md"
IMPORT_TRAIN = "from trials import train\n"
SLOW_S = 500


def recipe(heading):
    """Return the blocks of code under one of the page's headings."""
    [section] = [each for each in PAGE.read_text().split("\n## ") if heading in each.partition("\n")[0]]
    return re.findall(r"^```\w+\n(.*?)^```$", section, re.M | re.S)


class Lab:
    """Four simulated devices on a network that has only loopback, and the trials that have run on them."""

    def __init__(self, sim, namespace):
        self.sim, self._namespace, self.folder = sim, namespace, sim.folder / "trials"
        self.folder.mkdir()
        for module in ("trials.py", "tiny_model.py"):
            (sim.folder / module).symlink_to(HERE / module)
        sim.environ |= {
            "TRIALS": str(self.folder),
            "TRIALS_AT_ONCE": "3",
            "HOME": str(sim.folder),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
        }

    def start(self, *command):
        return self.sim.start([*self._namespace.enter, *command])

    def run(self, *command):
        """Run a command that must succeed, and return its stdout."""
        stdout, stderr = (process := self.start(*command)).communicate(timeout=SLOW_S)
        assert process.returncode == 0, stderr
        return stdout

    def script(self, program):
        (self.sim.folder / "script.py").write_text(IMPORT_TRAIN + program)
        return self.run("python", "script.py")

    def trials(self, count, devices):
        """Return the trials, after checking their number, their devices, and that no lease is left."""
        trials = list(map(json.loads, (self.folder / "started").read_text().splitlines()))
        assert len(trials) == count
        assert len({trial["device"] for trial in trials}) >= devices
        until(lambda: not self.sim.status()["leases"])
        return trials


@pytest.fixture
def lab(sim):
    with Namespace() as namespace:
        yield Lab(sim, namespace)


class Notebook:
    """A real Jupyter kernel."""

    def __init__(self, lab):
        self.process = lab.start(sys.executable, HERE / "notebook.py")

    def send(self, cell):
        print(json.dumps(cell), file=self.process.stdin, flush=True)

    def next_output(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def outputs(self):
        shown = {}
        for output in iter(self.next_output, None):
            shown |= {kind: shown.get(kind, "") + text for kind, text in output.items()}
        return shown

    def run(self, cell):
        self.send(cell)
        return self.outputs()

    def interrupt(self):
        self.send(None)
        return self.outputs()


def test_the_check_for_shared_devices_notices_one(lab):
    program = "import hwlease, trials\nhwlease.use()\nwith trials.trial():\n    train(0.1)"
    lab.sim.environ["TRIALS_AT_ONCE"] = "1"
    with pytest.raises(AssertionError, match="BlockingIOError"):
        lab.script(program)


def test_jupyter(lab):
    use, sweep = recipe("Jupyter")
    notebook = Notebook(lab)
    shown = [notebook.run(use) for _ in range(5)]
    [lease] = lab.sim.status()["leases"]
    assert shown == [{"result": f"<Lease {lease['id']}: sim 3 (Simulated), applied>"}] * 5

    define = "import torch, trials\ndef train(lr):\n    return float(torch.tensor(trials.train(lr)))"
    assert "error" not in notebook.run(define)
    assert "error" not in (shown := notebook.run(sweep)), shown
    assert notebook.run("[round(loss, 4) for loss in losses]") == {"result": "[0.0081, 0.0, 0.0001]"}
    notebook.run("%restart")
    assert {trial["device"] for trial in lab.trials(3, devices=3)} == {"0", "1", "2"}


def test_a_notebook_says_why_it_waits_and_an_interrupt_leaves_nothing(lab):
    notebook, holder = Notebook(lab), lab.sim.hold("-n", "3", "--name", "theirs")
    notebook.run("import hwlease; hwlease.use(devices=1)")
    notebook.send("hwlease.use(devices=2)")
    said = ""
    while "waiting" not in said:
        said += notebook.next_output()["stderr"]
    assert "theirs" in said
    assert notebook.interrupt()["error"].startswith("KeyboardInterrupt")
    status = lab.sim.status()
    assert ([lease["id"] for lease in status["leases"]], status["waiting"]) == ([holder.lease_id], [])

    # A cell that leaks its leases waits in the end, but not in silence.
    assert notebook.run("lease = hwlease.Pool().acquire()") == {}
    notebook.send("lease = hwlease.Pool().acquire()")
    said = ""
    while "this process itself holds 1 lease" not in said:
        said += notebook.next_output()["stderr"]
    notebook.interrupt()

    cell = "async with lease:\n    report = await lease.spawn(['true']).wait_async()\nreport.exit_code"
    assert notebook.run(cell) == {"result": "0"}
    assert len(lab.sim.status()["leases"]) == 1


def test_a_notebook_changes_devices_only_after_a_restart(lab):
    plug_in(lab.sim, [card(0), card(1)])
    del lab.sim.environ["HWLEASE_SIMULATE"]
    notebook = Notebook(lab)
    notebook.run(f"import hwlease; hwlease.use(); runtime = open({str(lab.sim.path('/dev/acme'))!r})")
    assert "Restart the process (in a notebook, the kernel)" in notebook.run("hwlease.use(2)")["error"]
    notebook.run("%restart")
    assert "acme 0-1" in notebook.run("import hwlease; hwlease.use(2)")["result"]


def test_optuna(lab):
    [program] = recipe("Optuna")
    printed = lab.script(program + "print(sum(trial.state.name == 'COMPLETE' for trial in study.trials))")
    assert printed == "9\n"
    assert len({trial["lr"] for trial in lab.trials(9, devices=3)}) == 9


@pytest.mark.parametrize("devices", [4, 2], ids=["enough devices", "more workers than devices"])
def test_joblib(lab, devices):
    [program] = recipe("joblib")
    lab.sim.environ |= {"HWLEASE_SIMULATE": str(devices), "TRIALS_AT_ONCE": str(min(devices, 3))}
    # The idle workers must give their devices back while the program still runs.
    afterwards = f"hwlease.Pool().acquire({devices}, timeout=120); print(losses)"
    assert json.loads(lab.script(program + afterwards)) == [(0.5**n - 0.01) ** 2 for n in range(9)]
    assert len({trial["pid"] for trial in lab.trials(9, devices=min(devices, 3))}) < 9


@pytest.mark.parametrize(
    ("way", "folders"), [(1, "multirun/*/*/*"), (2, "outputs/*")], ids=["multirun", "batch"]
)
def test_hydra(lab, way, folders):
    blocks = recipe("Hydra")
    (lab.sim.folder / "sweep.py").write_text(IMPORT_TRAIN + blocks[0])
    lab.run("bash", "-ec", blocks[way])
    assert sorted(trial["lr"] for trial in lab.trials(4, devices=3)) == [0.003, 0.01, 0.03, 0.1]
    assert len({path.read_text() for path in lab.sim.folder.glob(f"{folders}/.hydra/config.yaml")}) == 4


def test_a_trainer_saves_when_it_is_stopped_and_resumes(lab):
    program, command = recipe("Trainer")
    rates, all_steps = ("1e-4", "3e-5"), 3 * 200
    (lab.sim.folder / "finetune.py").write_text("from tiny_model import dataset, model\n" + program)
    lab.sim.environ["TRIALS_AT_ONCE"] = "2"

    def saved_step(rate):
        return max(int(path.name.split("-")[1]) for path in lab.sim.folder.glob(f"runs/{rate}/checkpoint-*"))

    (lab.folder / "slow").touch()
    batch = lab.start("bash", "-ec", command)
    while not all((lab.folder / f"training-{rate}").exists() for rate in rates):
        assert batch.poll() is None, batch.stderr.read()
        time.sleep(0.1)  # Importing transformers can take longer than `until` waits.
    for lease in lab.sim.status()["leases"]:
        assert lab.sim.hwlease("stop", lease["id"]).returncode == 0
    batch.communicate(timeout=SLOW_S)
    stopped_at = {rate: saved_step(rate) for rate in rates}
    assert batch.returncode != 0
    assert all(0 < step < all_steps for step in stopped_at.values())

    (lab.folder / "slow").unlink()
    lab.run("bash", "-ec", command)
    for rate in rates:
        assert saved_step(rate) == all_steps
        assert int((lab.folder / f"steps-{rate}").read_text()) == all_steps - stopped_at[rate]
    lab.trials(4, devices=2)
