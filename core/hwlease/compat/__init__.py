"""Drop-in replacements for modules of other projects, so that their users change only one import."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hwlease._base.lazy import lazy_exports

if TYPE_CHECKING:
    from hwlease.compat.dreamer import GlobalClock, LocalClock, setup
    from hwlease.compat.flagos import DeviceManager, detect_device_type, get_device_env_var
    from hwlease.compat.unilab import apply_env_cpu_runtime
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "hwlease.compat.dreamer": ("GlobalClock", "LocalClock", "setup"),
            "hwlease.compat.flagos": ("DeviceManager", "detect_device_type", "get_device_env_var"),
            "hwlease.compat.unilab": ("apply_env_cpu_runtime",),
        },
    )

__all__ = [
    "DeviceManager",
    "GlobalClock",
    "LocalClock",
    "apply_env_cpu_runtime",
    "detect_device_type",
    "get_device_env_var",
    "setup",
]
