"""The tables that `hwlease status` prints."""

from __future__ import annotations

from datetime import datetime, timezone

from rich.console import Group, RenderableType

from hwlease._base.units import format_cpu_list, format_duration, format_mib, format_share
from hwlease.cli.views.inventory import label
from hwlease.cli.views.job_column import JobColumn, TextColumn
from hwlease.cli.views.job_label import as_written
from hwlease.cli.views.tables import add_row, plain, table
from hwlease.engine.pool import HeldLease, Status, StrayProcess
from hwlease.framework.devices import why_busy, working_pids
from hwlease.framework.inventory import Inventory
from hwlease.records import Device


def render(status: Status, inventory: Inventory) -> RenderableType:
    """Return the tables of leases, waiters, batches, and processes that use a device outside any lease."""
    devices = {device.key: device for device in inventory.devices}
    jobs = JobColumn([*status.leases, *status.waiting])
    parts: list[RenderableType] = [
        _lease_table(status, devices, jobs) if status.leases else plain("No leases.")
    ]
    if status.waiting:
        waiting = table("#>", "id", "user*", "job*", "for>", "reason*", title="Waiting")
        for each in status.waiting:
            add_row(
                waiting, each.place, each.id, each.user, jobs.cell_of(each), _age(each.since), each.reason
            )
        parts += ["", waiting]
    if status.batches:
        parts += ["", _batch_table(status)]
    if status.outside:
        parts += ["", _outside_table(status, devices)]
    unexplained = (
        device for device in inventory.devices if device.state == "busy" and not working_pids(device)
    )
    parts += [plain(f"{label(device)} is busy: {why_busy(device)}") for device in unexplained]
    return Group(*parts)


def _lease_table(status: Status, devices: dict[str, Device], jobs: JobColumn) -> RenderableType:
    leases = table("id", "user*", "job*", "holds*", "for>", "left>", title="Leases")
    for lease in status.leases:
        what = jobs.cell_of(lease) if lease.id else lease.name or "(its record was deleted)"
        left = None if lease.until is None else _time_between(datetime.now(timezone.utc), lease.until)
        if lease.overdue:
            left = "overdue"
        add_row(
            leases, lease.id, lease.user, what, _describe_resources(lease, devices), _age(lease.since), left
        )
    return leases


def _batch_table(status: Status) -> RenderableType:
    batches = table(
        "id", "user*", "batch*", "done>", "failed>", "running>", "to run>", "for>", title="Batches"
    )
    column = JobColumn(status.batches)
    for each in status.batches:
        counts = each.succeeded, each.failed, each.running, each.to_run
        add_row(batches, each.id, each.user, column.cell_of(each), *counts, _age(each.since))
    return batches


def _outside_table(status: Status, devices: dict[str, Device]) -> RenderableType:
    outside = table("device", "pid>", "user*", "command*", "memory>", "note*", title="Outside any lease")
    commands = TextColumn(as_written(stray.command) for stray in status.outside)
    for stray in status.outside:
        memory = None if stray.memory_mib is None else format_mib(stray.memory_mib)
        command = commands.cell(as_written(stray.command)) if stray.command else None
        add_row(outside, label(devices[stray.device]), stray.pid, stray.user, command, memory, _note(stray))
    return outside


def _describe_resources(lease: HeldLease, devices: dict[str, Device]) -> str:
    parts = []
    if known := [devices[key] for key in lease.devices if key in devices]:
        parts.append(f"{known[0].backend} " + ",".join(label(device).partition(" ")[2] for device in known))
    parts += [key for key in lease.devices if key not in devices]
    if share := format_share(lease.memory_mib, lease.memory_fraction):
        parts.append(f"({share})")
    if lease.cpus:
        parts.append(f"CPUs {format_cpu_list(lease.cpus)}")
    if lease.parent:
        parts.append(f"of {lease.parent}")
    return " ".join(parts) or "nothing"


def _note(stray: StrayProcess) -> str:
    notes = {
        "a host pid, outside this container": stray.host_pid,
        f"a job of lease {stray.lease}, which does not hold this device": stray.lease,
        "on a leased device": stray.on_leased_device,
    }
    return "; ".join(note for note, applies in notes.items() if applies)


def _age(since: datetime | None) -> str | None:
    return None if since is None else _time_between(since, datetime.now(timezone.utc))


def _time_between(start: datetime, end: datetime) -> str:
    return format_duration(max(0, round((end - start).total_seconds()))).replace(".0s", "s")
