"""Acme accelerators for hwlease."""

import re
from collections.abc import Sequence

import hwlease
from hwlease import Detection, Device, DriverError, Host, Sensor

CARD = re.compile(r"(\d+), (.+), (\S+), (\S+), (\d+) MiB, (\d+) MiB, \[([\d ]*)\]")
FIX = "check that `acme-smi --list` works, and reload the acme driver if it does not"


@hwlease.hookimpl
def hwlease_detect(host: Host) -> Detection | None:
    evidence = "/dev/acme0" if host.exists("/dev/acme0") else host.which("acme-smi")
    return Detection(priority=60, evidence=evidence) if evidence else None


@hwlease.hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    # Without the variable, acme-smi lists every card.
    output = host.run(["acme-smi", "--list"], env={"ACME_VISIBLE_DEVICES": None})
    devices = []
    for line in output.stdout.splitlines():
        if not (card := CARD.fullmatch(line)):
            raise DriverError(f"`acme-smi --list` is not understood: {output.words}", FIX)
        index, name, uuid, pci, used, total, pids = card.groups()
        device = Device(
            index=int(index),
            name=name,
            uuid=uuid,
            pci=pci,
            memory_used_mib=int(used),
            memory_total_mib=int(total),
            pids=[int(pid) for pid in pids.split()],
        )
        devices.append(device)
    return devices


@hwlease.hookimpl
def hwlease_visible_env(devices: Sequence[Device]) -> dict[str, str]:
    return {"ACME_VISIBLE_DEVICES": ",".join(device.visible_id for device in devices)}


@hwlease.hookimpl
def hwlease_energy(devices: Sequence[Device]) -> list[Sensor]:
    # The counters are in millijoules. Ids hold the UUID, since indices shift if a card fails.
    return [
        Sensor(id=f"acme:{card.uuid}", name=card.name, method="counter", scale=1e-3, devices=[card.index])
        for card in devices
    ]


@hwlease.hookimpl
def hwlease_read_energy(host: Host) -> dict[str, float]:
    output = host.run(["acme-smi", "--energy"], env={"ACME_VISIBLE_DEVICES": None}, timeout=5)
    return {f"acme:{uuid}": int(mj) for uuid, mj in re.findall(r"(\S+), (\d+) mJ", output.stdout)}
