"""What a lease changes in a job's environment, and the warnings that go with it."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hwlease._base.environ import cpus_are_remembered, original_cpus, overlay
from hwlease._base.units import format_cpu_list
from hwlease.engine.placement.choice import Placement
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.host import Host

LEASE_VARIABLES = (
    "HWLEASE_ID",
    "HWLEASE_DEVICES",
    "HWLEASE_CPUS",
    "HWLEASE_MEMORY_MIB",
    "HWLEASE_MEMORY_FRACTION",
)
"""The variables that describe a lease to its jobs."""


class JobEnvironment(NamedTuple):
    """The changes that a lease makes to an environment, and what its user should be warned of."""

    changes: dict[str, str | None]
    """A value of None unsets a variable. It appears only for a variable that the environment has."""
    warnings: list[str]


def job_environment(
    plugins: Plugins,
    placement: Placement,
    inventory: Inventory,
    base: Mapping[str, str],
    *,
    lease_id: str | None,
    store_path: str,
    has_parent_cpus: bool,
    site_variables: Mapping[str, str | None] | None = None,
) -> JobEnvironment:
    """Work out the environment of a job on a placement.

    Args:
        plugins: The plugins, which give the variables for devices and for thread pools.
        placement: The job's devices and CPUs.
        inventory: The reading from which the placement was made.
        base: The environment that the job starts from.
        lease_id: The lease's id, or None for a dry run.
        store_path: The absolute path of the store.
        has_parent_cpus: Whether a parent lease holds CPUs, in which case its `HWLEASE_CPUS` still applies.
        site_variables: What the site's plugins add.
    """
    # Unset these first, so that a job without a share or CPUs does not inherit another lease's values.
    changes: dict[str, str | None] = dict.fromkeys(("HWLEASE_MEMORY_MIB", "HWLEASE_MEMORY_FRACTION"))
    if not has_parent_cpus:
        changes["HWLEASE_CPUS"] = None
    changes |= plugins.visible_env(placement.devices, host := Host(plugins.environ))
    changes["HWLEASE_ID"] = lease_id
    changes["HWLEASE_DEVICES"] = ",".join(device.key for device in placement.devices)
    if "HWLEASE_SHARE_VARS" in base or any(option.need_mib for option in placement.options):
        from hwlease.engine.pool.share_variables import share_variables

        changes |= share_variables(placement, base)
    # Give the absolute path, so that hwlease finds this store inside a job that has changed its folder, or
    # whose `env=` lacks HWLEASE_DIR.
    if plugins.environ.get("HWLEASE_DIR") and not os.path.isabs(base.get("HWLEASE_DIR", "")):
        changes["HWLEASE_DIR"] = store_path

    backend = placement.devices[0].backend if placement.devices else None
    warnings = [text for each in inventory.backends if each.name == backend for text in each.warnings]
    warnings += [*host._warnings, *placement.notes]
    if placement.cpus:
        from hwlease.engine.affinity.binding import binding_env
        from hwlease.engine.affinity.threads import thread_env

        binding, binding_warnings = binding_env(placement.cpus, base)
        sizes, thread_warnings = thread_env(plugins, len(placement.cpus), overlay(base, binding))
        changes |= {"HWLEASE_CPUS": format_cpu_list(placement.cpus), **sizes, **binding}
        warnings += [*filter(None, [placement.warning]), *binding_warnings, *thread_warnings]
    changes |= site_variables or {}
    needed = {name: value for name, value in changes.items() if value is not None or name in base}
    return JobEnvironment(needed, warnings)


def without_confinement(plugins: Plugins, base: Mapping[str, str]) -> Mapping[str, str]:
    """Return a job's base environment without the thread-pool sizes that `apply()` or `confine()` set.

    Those sizes suit this process's narrowed CPUs, and a job does not inherit that pinning.
    """
    if not cpus_are_remembered():
        return base
    from hwlease.engine.affinity.threads import set_by_hwlease, thread_env

    if not set_by_hwlease(base):
        return base
    return overlay(base, thread_env(plugins, len(original_cpus()), base)[0])


def existing_cpus(cpus: Sequence[int]) -> tuple[int, ...]:
    """Return the CPUs that really exist. Under HWLEASE_SYSROOT a lease may name some that do not."""
    return tuple(sorted(set(cpus).intersection(original_cpus())))
