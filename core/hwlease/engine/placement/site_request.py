"""Applying the site's `hwlease_adjust_request` hooks to a request."""

from __future__ import annotations

from typing import Any

from hwlease import site_records
from hwlease.engine.placement.request import Request, make_request
from hwlease.framework import site_hooks, validation
from hwlease.framework.manager import Plugins


def adjust_request(plugins: Plugins, request: Request) -> Request:
    """Pass a request through each hook in turn. Raises `Unsatisfiable` if a hook refuses the request."""
    for plugin in plugins.implementing("adjust_request"):
        shown = site_records.Request(*(getattr(request, name) for name in site_records.Request._fields))
        answer = site_hooks.ask(plugin, "adjust_request", accept_request, plugins.environ, request=shown)
        request = answer or request
    return request


def accept_request(answer: Any) -> Request | None:
    """Validate the request that a hook returned, as a user's request would be. None means no change."""
    if answer is None:
        return None
    asked = validation.record(site_records.Request, answer)
    return make_request(
        asked.devices,
        asked.device_ids or None,
        asked.backend,
        asked.memory,
        asked.cpus or None,
        asked.allow,
        asked.name,
        asked.time_limit_s,
        model=asked.model,
        min_memory=asked.min_memory,
        exclude=asked.exclude or None,
    )
