"""The variables that tell a job its share, and that keep JAX, TensorFlow and CuPy within it.

No limit is set for PyTorch, because its older releases refuse to start if that setting is present.
"""

from __future__ import annotations

from collections.abc import Mapping

from hwlease.engine.placement.choice import Placement
from hwlease.engine.placement.shares import fraction_of

_MARKER = "HWLEASE_SHARE_VARS"
"""Lists hwlease's settings as `NAME=VALUE,...`, so that a nested lease can tell them from the user's."""
_CONTEXT_MIB = 768
"""Room for the runtime's context and libraries, which the frameworks' limits leave out."""
_LIMIT_PER_SHARE = 0.9
"""The fraction of a share that the frameworks may use if the share's size in MiB is unknown."""
_JAX_DEFAULT_FRACTION = 0.75


def share_variables(placement: Placement, base: Mapping[str, str]) -> dict[str, str | None]:
    """Return the changes for a job that starts from `base`. They undo those of an enclosing share."""
    inherited = (entry.partition("=") for entry in base.get(_MARKER, "").split(","))
    ours = [name for name, _, value in inherited if base.get(name) == value]
    changes: dict[str, str | None] = dict.fromkeys((*ours, _MARKER))
    if (fraction := placement_fraction(placement)) is None:
        return changes
    mib = placement_mib(placement)
    changes |= {"HWLEASE_MEMORY_MIB": str(mib) if mib else None, "HWLEASE_MEMORY_FRACTION": f"{fraction:g}"}

    set_by_user = {name for name, value in base.items() if value and name not in ours}
    if "XLA_CLIENT_MEM_FRACTION" in set_by_user:
        # JAX raises an error if both of its names for the setting are set.
        set_by_user.add("XLA_PYTHON_CLIENT_MEM_FRACTION")
    limits = _framework_limits(fraction, mib)
    limits = {name: value for name, value in limits.items() if name not in set_by_user}
    return {**changes, **limits, _MARKER: ",".join(map("=".join, limits.items())) or None}


def placement_mib(placement: Placement) -> int | None:
    """Return a placement's share of each device, or None if it is exclusive or a size is unknown."""
    sizes = [
        device.memory_total_mib and option.need_mib
        for option, device in zip(placement.options, placement.devices, strict=True)
    ]
    return min(filter(None, sizes), default=None) if all(sizes) else None


def placement_fraction(placement: Placement) -> float | None:
    """Return the smallest fraction that a placement has of any of its devices, or None if it is exclusive."""
    fractions = [
        fraction_of(device, option.need_mib)
        for option, device in zip(placement.options, placement.devices, strict=True)
        if option.need_mib is not None
    ]
    return min(fractions, default=None)


def _framework_limits(fraction: float, mib: int | None) -> dict[str, str]:
    limit_mib = mib and max(mib - _CONTEXT_MIB, (mib + 1) // 2)
    # Never round the limit down to 0, which CuPy takes to mean no limit.
    limit = max(0.0001, fraction * (limit_mib / mib if mib and limit_mib else _LIMIT_PER_SHARE))
    return {
        # JAX allocates this whole fraction at its start. Do not exceed JAX's default, or too little could be
        # left for the job's other libraries.
        "XLA_PYTHON_CLIENT_MEM_FRACTION": f"{round(min(limit, _JAX_DEFAULT_FRACTION), 4):g}",
        # TensorFlow has no variable for a limit. This one stops it from taking the whole device at its start.
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "CUPY_GPU_MEMORY_LIMIT": str(limit_mib * 2**20) if limit_mib else f"{round(limit * 100, 2):g}%",
    }
