"""Integrations with other tools: Dask, Prometheus, pytest, Ray and Slurm. Each is imported on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hwlease._base.lazy import lazy_exports

if TYPE_CHECKING:
    from hwlease.integrations import dask as dask
    from hwlease.integrations import ray as ray
else:
    __getattr__ = lazy_exports(__name__, {}, submodules=("dask", "ray"))
