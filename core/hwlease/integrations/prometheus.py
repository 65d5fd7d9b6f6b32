"""A Prometheus collector for this host's devices, leases, queue, backends and energy."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, get_args

from prometheus_client.core import Metric

from hwlease._base.messages import printable
from hwlease.engine.pool import Hardware, Service
from hwlease.errors import Error
from hwlease.framework.inventory import BackendStatus, Inventory
from hwlease.framework.probing import ReadOptions
from hwlease.records import Device, State

if TYPE_CHECKING:
    from hwlease.engine.pool import Status, Window

MIB = 1024 * 1024
# Labels hold text that any user can choose, such as a lease's name, so their length is limited.
LONGEST_LABEL = 200

Sample = tuple[Mapping[str, object], float | None]
"""A sample's labels and value. A sample whose value is None is not exported."""

# Each row has a metric's name, its field in `Device`, the factor between their units, and its help text.
_READINGS = (
    ("memory_bytes", "memory_total_mib", MIB, "The device's memory."),
    ("memory_used_bytes", "memory_used_mib", MIB, "The device's memory that is in use."),
    ("utilization_ratio", "utilization", 0.01, "How busy the driver says that the device is, from 0 to 1."),
    ("power_watts", "power_w", 1, "The device's power draw."),
    ("temperature_celsius", "temperature_c", 1, "The device's temperature."),
)


class Collector:
    """A Prometheus collector that reads the host again for each scrape.

    `hwlease metrics --serve` passes an energy window that stays open. The collector then also exports the
    window's joules, and reports an error as `hwlease_up 0` instead of raising it.
    """

    def __init__(self, window: Window | None = None) -> None:
        self._window = window
        # Scrapes take turns, because each one starts a probe for every backend.
        self._scrape_lock = threading.Lock()

    def collect(self) -> list[Metric]:
        with self._scrape_lock:
            metrics = [*_host_metrics_with_up(), *_energy(self._window)] if self._window else _host_metrics()
        return [metric for metric in metrics if metric.samples]


def _host_metrics() -> list[Metric]:
    with closing(Hardware()) as hardware:
        service = Service(hardware)
        inventory = service.inventory(ReadOptions(sensors=True))
        return [*_devices(inventory.devices), *_backends(inventory), *_leases(service.status(inventory))]


def _host_metrics_with_up() -> list[Metric]:
    try:
        metrics = _host_metrics()
    except Error as error:
        logging.getLogger("hwlease").warning("hwlease: %s", error)
        metrics = []
    return [*metrics, _metric("up", "Whether devices and leases could be listed.", [({}, bool(metrics))])]


def _metric(name: str, description: str, samples: Iterable[Sample], kind: str = "gauge") -> Metric:
    metric = Metric(f"hwlease_{name}", description, kind)
    sample_name = f"{metric.name}_total" if kind == "counter" else metric.name
    for labels, value in samples:
        if value is not None:
            metric.add_sample(sample_name, {key: _label_text(text) for key, text in labels.items()}, value)
    return metric


def _label_text(value: object) -> str:
    """Return a value as label text, with control characters and undecodable bytes escaped.

    prometheus_client itself escapes only quotes, backslashes and newlines.
    """
    text = "" if value is None else str(value)[:LONGEST_LABEL]
    return "\n".join(map(printable, text.split("\n")))


def _devices(devices: Iterable[Device]) -> Iterator[Metric]:
    labelled = [({"backend": device.backend, "device": device.key}, device) for device in devices]
    yield _metric(
        "device_info",
        "One for each device, with its index, model and PCI address.",
        (({**labels, "index": d.index, "name": d.name, "pci": d.pci}, 1) for labels, d in labelled),
    )
    yield _metric(
        "device_state",
        "1 for the state that the device is in, and 0 for the others.",
        (({**labels, "state": s}, d.state == s) for labels, d in labelled for s in get_args(State)),
    )
    for name, field, factor, description in _READINGS:
        values = ((labels, getattr(device, field)) for labels, device in labelled)
        samples = ((labels, round(value * factor, 6)) for labels, value in values if value is not None)
        yield _metric(f"device_{name}", description, samples)


def _backends(inventory: Inventory) -> Iterator[Metric]:
    yield _metric(
        "backend_up",
        "Whether a backend whose hardware is here gave an answer.",
        (({"backend": b.name}, b.status == "ok") for b in inventory.backends if b.status != "absent"),
    )
    yield _metric(
        "backend_status",
        "1 for the status that the backend has, and 0 for the others.",
        (
            ({"backend": backend.name, "status": status}, backend.status == status)
            for backend in inventory.backends
            for status in get_args(BackendStatus)
        ),
    )


def _leases(status: Status) -> Iterator[Metric]:
    yield _metric("leases", "The leases that are held.", [({}, len(status.leases))])
    yield _metric("queue_length", "The requests that wait.", [({}, len(status.waiting))])
    labelled = [({"lease": lease.id}, lease) for lease in status.leases]
    yield _metric(
        "lease_info",
        "One for each lease, with its name and its user.",
        (({**labels, "name": lease.name, "user": lease.user}, 1) for labels, lease in labelled),
    )
    yield _metric(
        "lease_device_info",
        "One for each device of each lease.",
        (({**labels, "device": key}, 1) for labels, lease in labelled for key in lease.devices),
    )
    yield _metric(
        "lease_cpus",
        "The logical CPUs of the lease.",
        ((labels, len(lease.cpus)) for labels, lease in labelled),
    )
    yield _metric(
        "lease_memory_bytes",
        "The lease's share of each of its devices. An exclusive lease has none.",
        ((labels, lease.memory_mib and lease.memory_mib * MIB) for labels, lease in labelled),
    )
    yield _metric(
        "lease_start_time_seconds",
        "When the lease was granted, as a Unix time.",
        ((labels, lease.since.timestamp() if lease.since else None) for labels, lease in labelled),
    )
    yield _metric(
        "lease_end_time_seconds",
        "When the lease's time limit runs out, as a Unix time.",
        ((labels, lease.until.timestamp() if lease.until else None) for labels, lease in labelled),
    )


def _energy(window: Window) -> Iterator[Metric]:
    labelled = [({"backend": sensor.backend, "sensor": sensor.id}, sensor) for sensor in window.sensors]
    yield _metric(
        "energy_joules",
        "Energy since the exporter started. Add only the sensors whose in_total is true.",
        (
            ({**labels, "name": s.name, "method": s.method, "in_total": str(s.in_total).lower()}, s.joules)
            for labels, s in labelled
        ),
        kind="counter",
    )
    yield _metric(
        "energy_complete",
        "Whether the sensor has missed nothing since the exporter started.",
        ((labels, sensor.fault is None) for labels, sensor in labelled),
    )
