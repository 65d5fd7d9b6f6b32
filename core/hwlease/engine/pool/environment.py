"""What a lease adds to a job's environment, and what its holder should be told."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from hwlease._base.environ import (
    original_cpus,
)
from hwlease._base.units import format_cpu_list
from hwlease.engine.placement.choice import Placement
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.host import Host

_OWN = ("HWLEASE_CPUS", "HWLEASE_MEMORY_MIB", "HWLEASE_MEMORY_FRACTION")


def variables(
    plugins: Plugins, placement: Placement, lease_id: str | None, base: Mapping[str, str], inherits_cpus: bool
) -> dict[str, str | None]:
    """The changes to `base`. None unsets a variable, and appears only for one that `base` has."""
    changes: dict[str, str | None] = dict.fromkeys(_OWN[1:] if inherits_cpus else _OWN)
    changes |= plugins.visible_env(placement.devices)
    changes["HWLEASE_ID"] = lease_id
    changes["HWLEASE_DEVICES"] = ",".join(device.key for device in placement.devices)
    if shares := _shares(placement):
        changes["HWLEASE_MEMORY_MIB"] = str(min(mib for mib, _ in shares))
        changes["HWLEASE_MEMORY_FRACTION"] = (
            f"{min(mib * 10_000 // total for mib, total in shares) / 10_000:g}"
        )
    if placement.cpus:
        from hwlease.engine.affinity.threads import thread_env

        changes["HWLEASE_CPUS"] = format_cpu_list(placement.cpus)
        changes |= thread_env(plugins, len(placement.cpus), base)
    return {name: value for name, value in changes.items() if value is not None or name in base}


def _shares(placement: Placement) -> Sequence[tuple[int, int]]:
    pairs = zip(placement.options, placement.devices, strict=True)
    return [(o.need_mib, d.memory_total_mib or o.capacity_mib) for o, d in pairs if o.need_mib is not None]


def existing_cpus(cpus: Sequence[int]) -> tuple[int, ...]:
    """Under HWLEASE_SYSROOT a lease may name CPUs that the real machine does not have."""
    return tuple(sorted(set(cpus).intersection(original_cpus())))


def remarks(
    plugins: Plugins, placement: Placement, inventory: Inventory, base: Mapping[str, str]
) -> list[str]:
    backend = placement.devices[0].backend if placement.devices else None
    said = [text for each in inventory.backends if each.name == backend for text in each.warnings]
    plugins.visible_env(placement.devices, host := Host(plugins.environ))
    said += host._warnings
    if placement.cpus:
        from hwlease.engine.affinity.threads import binding_warnings

        said += [*filter(None, [placement.remark]), *binding_warnings(base)]
    return said
