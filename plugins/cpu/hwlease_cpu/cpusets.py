"""Reading a set of CPUs from a kernel file, which holds either a list or a hexadecimal bitmap."""

from __future__ import annotations

import re

import hwlease

_RANGE = re.compile(r"(\d{1,5})(?:-(\d{1,5}))?")


def read_cpuset(host: hwlease.Host, as_list: str, as_bitmap: str | None = None) -> set[int]:
    """Return the CPUs in the file `as_list`, which holds a list such as `0-3,8`.

    Old kernels have only the file `as_bitmap`, which holds a bitmap such as `0000010f`. The set is empty if
    neither file can be read.
    """
    if listed := host.read(as_list):
        return {cpu for low, high in _RANGE.findall(listed) for cpu in range(int(low), int(high or low) + 1)}
    digits = (host.read(as_bitmap) or "").replace(",", "") if as_bitmap else ""
    if not re.fullmatch(r"[0-9a-f]+", digits):
        return set()
    return {cpu for cpu, bit in enumerate(reversed(f"{int(digits, 16):b}")) if bit == "1"}
