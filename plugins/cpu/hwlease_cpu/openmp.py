"""The variables that make an OpenMP runtime pin threads itself, which undoes a lease's pinning."""

from __future__ import annotations

from collections.abc import Mapping


def binding_warnings(environ: Mapping[str, str]) -> list[str]:
    """Return a warning for each variable in the environment that makes OpenMP pin threads itself."""
    # These three variables can name CPUs by number, and the numbers may lie outside the lease.
    names_cpus = {
        "GOMP_CPU_AFFINITY": bool(environ.get("GOMP_CPU_AFFINITY")),
        "KMP_AFFINITY": "proclist" in environ.get("KMP_AFFINITY", ""),
        "OMP_PLACES": environ.get("OMP_PLACES", "").lstrip(" !")[:1] in set("{0123456789"),
    }
    warnings = [
        f"{name}={environ[name]!r:.60} can move the job's OpenMP threads off its CPUs; unset it"
        for name, binds in names_cpus.items()
        if binds
    ]
    if (binding := environ.get("OMP_PROC_BIND", "")).strip().lower() not in ("", "false"):
        warnings.append(
            f"OMP_PROC_BIND={binding!r:.60} narrows the job's main thread, and whatever it starts, "
            "to one CPU; unset it unless the job is plain OpenMP"
        )
    return warnings
