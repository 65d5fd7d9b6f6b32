"""The CPU's model and flags. py-cpuinfo takes over a second to find them, so its answer is cached."""

from __future__ import annotations

import platform
import re
import zlib
from typing import Any

from hwlease._base.cache import Cache
from hwlease.host import Host

_IDENTITY = re.compile(r"^(vendor_id|model name|cpu|flags|Features|CPU implementer|CPU part)\s*: *(.*)", re.M)
_FIRST_CPU_BYTES = 8192


def read_cpu_model(wait: bool) -> dict[str, Any] | None:
    """The `model`, `vendor` and `flags`, or None if nothing is known.

    Without `wait`, an answer that is not cached comes from /proc/cpuinfo, which names no ARM model.
    """
    host = Host()
    fields = _kernel_fields(host)
    at_once = _description(
        fields.get("model name") or fields.get("cpu"),
        fields.get("vendor_id"),
        (fields.get("flags") or fields.get("Features") or "").split(),
    )
    if host.path("/") != "/":  # py-cpuinfo would describe the real machine, not the one under the root
        return at_once
    cache = _cache(host, fields)
    described = _load(cache)
    if described is None and wait and (described := _ask_cpuinfo()):
        cache.save(described)
    return described or at_once


def _kernel_fields(host: Host) -> dict[str, str]:
    try:
        # Only the start: the kernel asks each CPU for its speed as the file is read.
        with open(host.path("/proc/cpuinfo"), errors="replace") as file:
            return dict(_IDENTITY.findall(file.read(_FIRST_CPU_BYTES).partition("\n\n")[0]))
    except OSError:
        return {}


def _description(model: Any, vendor: Any, flags: Any) -> dict[str, Any] | None:
    if not isinstance(flags, list) or not (model or flags):
        return None
    if not all(isinstance(text, str) and text.isprintable() for text in (model or "", vendor or "", *flags)):
        return None
    return {"model": model or None, "vendor": vendor or None, "flags": sorted(flags)}


def _cache(host: Host, fields: dict[str, str]) -> Cache:
    """Named after the hardware, since a home folder may outlive a machine or be shared by many."""
    hardware = zlib.crc32(repr((platform.machine(), fields or platform.node())).encode())
    return Cache(host.environ, f"cpu-{hardware:08x}")


def _load(cache: Cache) -> dict[str, Any] | None:
    try:
        return _description(**cache.load())
    except TypeError:
        return None


def _ask_cpuinfo() -> dict[str, Any] | None:
    try:
        import cpuinfo

        found = cpuinfo.get_cpu_info()
    except Exception:  # it raises a bare Exception on an architecture that it does not know
        return None
    return _description(found.get("brand_raw"), found.get("vendor_id_raw"), found.get("flags", []))
