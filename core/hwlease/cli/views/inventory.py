"""The device table and summary lines that `hwlease ls` prints."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from hwlease._base.messages import plural
from hwlease._base.units import format_cpu_list
from hwlease.cli.views.holders import describe_holder, holders_of
from hwlease.cli.views.job_column import JobColumn
from hwlease.cli.views.tables import add_row, plain, state, table
from hwlease.engine.pool import HeldLease, read_cpu_model
from hwlease.framework.advice import advice_for
from hwlease.framework.devices import why_busy
from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Cpus, Device

_NARROWEST_HOLDER = 24


def draw(console: Console, inventory: Inventory, leases: Sequence[HeldLease], plugins: Plugins) -> None:
    """Print the devices (or advice, if there are none), and then the CPUs, sensors and backends."""
    if inventory.devices:
        devices = table("device", "name*", "state", "GiB>", "use>", "power>", "temp>", "node>")
        for device in inventory.devices:
            add_row(
                devices,
                label(device),
                device.name,
                state(device.state),
                memory(device),
                with_unit(device.utilization, "%"),
                with_unit(device.power_w, " W"),
                with_unit(device.temperature_c, " C"),
                device.numa_node,
            )
        console.print(devices)
        jobs = JobColumn(leases)
        for device in inventory.devices:
            for lease in holders_of(device, leases):
                console.print(plain(_held_by(console, device, lease, jobs)), soft_wrap=True)
            why = why_busy(device) if device.state == "busy" else device.fault
            if why and device.state in ("busy", "unhealthy"):
                console.print(plain(f"{label(device)} is {device.state}: {why}"))
            elif why and device.state in ("leased", "shared"):
                console.print(plain(f"{label(device)} is also unhealthy: {why}"))
        console.print()
    else:
        console.print(plain(" ".join(["No devices.", *advice_for(plugins, inventory)])), end="\n\n")
    console.print(plain(f"CPUs: {describe_cpus(inventory.cpus)}"))
    sensors = [
        sensor.name if sensor.fault is None else f"{sensor.name} (unreadable)" for sensor in inventory.sensors
    ]
    console.print(plain(f"Sensors: {', '.join(dict.fromkeys(sensors)) or 'none'}"))
    console.print(plain(f"Backends: {', '.join(b.name for b in inventory.backends if b.status == 'ok')}"))
    for line in backend_faults(inventory):
        console.print(line)


def backend_faults(inventory: Inventory) -> list[Text]:
    """Return a line for each backend that has failed or hung."""
    return [
        plain(f"{backend.name} {backend.status}: {backend.detail} (see `hwlease doctor`)", "red")
        for backend in inventory.backends
        if backend.status in FAULTY
    ]


def _held_by(console: Console, device: Device, lease: HeldLease, jobs: JobColumn) -> str:
    start = f"{label(device)} is held by "
    room = max(console.width - cell_len(start + describe_holder(lease, "")), _NARROWEST_HOLDER)
    return start + describe_holder(lease, jobs.shortened(jobs.label(lease), room, console.options.ascii_only))


def label(device: Device) -> str:
    """Return a short name such as `cuda 0`, or `cuda 0/1` for a slice of card 0 that has no index."""
    sliced = device.part is not None and not device.visible_id.isdigit()
    return f"{device.backend} {device.index}" + (f"/{device.part}" if sliced else "")


def memory(device: Device) -> str:
    """Return the used and total memory in GiB, such as `12.5/80`, with `-` for an unknown value."""
    used, total = device.memory_used_mib, device.memory_total_mib
    used_gib = "-" if used is None else f"{used / 1024:.1f}"
    total_gib = "-" if total is None else f"{total / 1024:.0f}"
    return f"{used_gib}/{total_gib}"


def describe_cpus(cpus: Cpus, wait: bool = False) -> str:
    """Describe the CPUs in one line. With `wait`, run the slow look-up of their model if it is not cached."""
    parts = [f"{cpus.online} online", plural(cpus.cores, "core"), plural(cpus.packages, "package")]
    if cpus.nodes:
        parts.append(plural(len(cpus.nodes), "NUMA node"))
    if len(cpus.allowed) < cpus.online:
        parts.append(f"allowed {format_cpu_list(cpus.allowed)}")
    if cpus.quota is not None:
        parts.append(f"quota {cpus.quota:g}")
    model = (read_cpu_model(wait) or {}).get("model")
    return ", ".join(parts) + (f" ({model})" if model else "")


def with_unit(value: float | None, unit: str) -> str | None:
    """Return a rounded reading such as `71 W`, or None if it is unknown."""
    return None if value is None else f"{value:.0f}{unit}"
