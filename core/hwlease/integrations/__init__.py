"""Integrations with other tools: pytest, Prometheus and Ray. Each is imported only when it is used."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hwlease._base.lazy import lazy_exports

if TYPE_CHECKING:
    from hwlease.integrations import ray as ray
else:
    __getattr__ = lazy_exports(__name__, {}, submodules=("ray",))
