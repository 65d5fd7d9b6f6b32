"""What `hwlease status` shows of a batch."""

import json
import shutil

import hwlease
from hwlease.engine.pool import BatchCounts, Hardware, OwnBatch, Service
from support import HWLEASE, until


def test_status_counts_the_jobs_of_a_batch_until_it_is_killed(sweep, command):
    script = "[ $0 = 1 ] && exit 1; [ $0 = 2 ] || until [ -e go ]; do sleep 0.05; done"
    flags = ["batch", "-n2", "--grid", "seed=1..9", "--grace", "0"]
    process = sweep.machine.start([HWLEASE, *flags, "--", "sh", "-c", script, "{seed}", "--token=secret"])
    pool = hwlease.Pool()

    def settled():
        status = pool.status()
        counts = [(each.total, each.succeeded, each.failed, each.running) for each in status.batches]
        return counts == [(9, 1, 1, 2)] and status.waiting and len(status.leases) == 2

    until(settled)
    status = json.loads(command("status", "--json").out)
    [batch] = status["batches"]
    assert (batch["to_run"], batch["pid"], batch["command"][-2:]) == (
        5,
        process.pid,
        ["{seed}", "--token=secret"],
    )
    assert [each["batch"] for each in status["leases"] + status["waiting"]] == [batch["id"]] * 3
    [row] = (row for row in command("status").out.splitlines() if row.startswith(batch["id"]))
    assert row.split()[-5:-1] == ["1", "1", "2", "5"]
    store = sweep.folder / sweep.machine.environ["HWLEASE_DIR"]
    public = [file for file in store.iterdir() if file.is_file() and file.stat().st_mode & 0o044]
    assert store / f"batch1.{batch['id']}" in public
    assert not any("secret" in file.read_text() for file in public)

    process.kill()
    process.wait()
    assert pool.status().batches == () and not list(store.glob("*batch1.*"))


def test_others_can_read_no_file_that_has_a_line_of_the_batch(sweep):
    sweep.write("TOKEN=secret true")
    assert sweep.run(umask=0o022).returncode == 0
    with_token = [file for file in sweep.logs.iterdir() if "secret" in file.read_text()]
    assert [file.stat().st_mode & 0o777 for file in with_token] == [0o600]


def test_a_batch_that_starts_no_more_jobs_has_none_to_run(sweep, command):
    sweep.write(sweep.wait_for_file("go"), "false", "true", "true")
    process = sweep.start("-j2", "--fail-fast")
    pool = hwlease.Pool()
    [batch] = until(lambda: [each for each in pool.status().batches if each.failed])
    assert (batch.command, batch.running, batch.to_run) == (("jobs.txt",), 1, 0)
    sweep.touch("go")
    assert process.wait() == 1 and pool.status().batches == ()


def test_a_deleted_or_damaged_record_harms_nobody(sim, command):
    service, counts = Service(Hardware()), BatchCounts(3, 0, 0, 1, 2)
    batch = OwnBatch(service.store, "sweep", ["train"])
    batch.update(counts)
    shutil.rmtree(service.store.path)
    batch.update(counts)
    assert [each.to_run for each in service.status().batches] == [2]
    record = sim.folder / service.store.path / f"batch1.{batch.id}"
    record.write_text(record.read_text().replace('"to_run": 2', '"to_run": NaN'))
    assert service.status().batches == ()
    batch.close()
