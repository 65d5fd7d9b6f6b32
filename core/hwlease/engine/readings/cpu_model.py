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
    """Return the CPU's `model`, `vendor` and `flags`, or None if nothing is known.

    If no answer is cached, `wait` decides whether to ask py-cpuinfo. Otherwise the answer comes from
    /proc/cpuinfo, which is quick to read but has no model name on ARM.
    """
    host = Host()
    fields = _kernel_fields(host)
    from_kernel = _description(
        fields.get("model name") or fields.get("cpu"),
        fields.get("vendor_id"),
        (fields.get("flags") or fields.get("Features") or "").split(),
    )
    if host.path("/") != "/":
        # Under HWLEASE_SYSROOT, py-cpuinfo would describe this machine instead of the recorded machine.
        return from_kernel
    cache = _cache(host, fields)
    described = _load(cache)
    if described is None and wait and (described := _ask_cpuinfo()):
        cache.save(described)
    return described or from_kernel


def _kernel_fields(host: Host) -> dict[str, str]:
    try:
        # Read only the first CPU's entry. The kernel asks each CPU for its speed as the file is read, which
        # is slow on a large host.
        with open(host.path("/proc/cpuinfo"), errors="replace") as file:
            return dict(_IDENTITY.findall(file.read(_FIRST_CPU_BYTES).partition("\n\n")[0]))
    except OSError:
        return {}


def _description(model: Any, vendor: Any, flags: Any) -> dict[str, Any] | None:
    """Return the values as a description, or None if they are empty or malformed, as in a damaged cache."""
    if not isinstance(flags, list) or not (model or flags):
        return None
    if not all(isinstance(text, str) and text.isprintable() for text in (model or "", vendor or "", *flags)):
        return None
    return {"model": model or None, "vendor": vendor or None, "flags": sorted(flags)}


def _cache(host: Host, fields: dict[str, str]) -> Cache:
    """Return the cache for this kind of CPU, since machines with different CPUs may share a home folder."""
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
    except Exception:  # py-cpuinfo raises a plain Exception on an architecture that it does not know.
        return None
    return _description(found.get("brand_raw"), found.get("vendor_id_raw"), found.get("flags", []))
