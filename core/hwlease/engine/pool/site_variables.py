"""The variables that the site's `hwlease_job_env` hooks add to a job's environment."""

from __future__ import annotations

from hwlease.engine.placement.choice import Placement
from hwlease.engine.pool.environment import LEASE_VARIABLES
from hwlease.engine.pool.share_variables import placement_fraction, placement_mib
from hwlease.engine.store.model import ParentLeases
from hwlease.framework import site_hooks, validation
from hwlease.framework.manager import Plugins
from hwlease.site_records import LeaseInfo


def dry_run_variables(
    plugins: Plugins, placement: Placement, name: str | None, parents: ParentLeases
) -> dict[str, str | None]:
    """Return the variables that the hooks would give the job of a dry run, which has no lease."""
    parent = max(parents.device_scopes, parents.cpu_scopes, key=len)[-1] or None
    share = placement_mib(placement), placement_fraction(placement)
    lease = LeaseInfo(None, name, parent, placement.devices, *share, placement.cpus, parents.ids[0])
    return site_variables(plugins, lease)


def site_variables(plugins: Plugins, lease: LeaseInfo) -> dict[str, str | None]:
    """Merge the hooks' variables. A later hook wins, but no hook can change which devices the job sees."""
    reserved = {*LEASE_VARIABLES, "HWLEASE_DIR", *plugins.visible_env(lease.devices)}
    variables: dict[str, str | None] = {}
    for plugin in plugins.implementing("job_env"):
        answer = site_hooks.ask(plugin, "job_env", validation.job_env, plugins.environ, lease=lease)
        for name, value in (answer or {}).items():
            if name in reserved:
                site_hooks.warn(f"ignoring the {plugin.name} plugin's {name}, as the lease decides that one")
            else:
                variables[name] = value
    return variables
