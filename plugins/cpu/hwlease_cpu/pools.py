"""The thread pools of numerical libraries: the variables that size them, and resizing loaded ones."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

_OPENMP = "OMP_NUM_THREADS"
_FALLBACKS = {
    _OPENMP: (),
    "OPENBLAS_NUM_THREADS": ("GOTO_NUM_THREADS", _OPENMP),
    "MKL_NUM_THREADS": (_OPENMP,),
    "BLIS_NUM_THREADS": (_OPENMP,),
    "NUMBA_NUM_THREADS": (),
    "NUMEXPR_NUM_THREADS": ("NUMEXPR_MAX_THREADS", _OPENMP),
    "POLARS_MAX_THREADS": (),
    "RAYON_NUM_THREADS": (),
}
"""Each pool's own variable, with the variables that its library reads if its own is unset.

A user who sets only OMP_NUM_THREADS=2 expects two OpenBLAS threads, so our OPENBLAS_NUM_THREADS must not be
above 2.
"""

_NUMEXPR_MOST = 64
"""The most threads that numexpr accepts, unless NUMEXPR_MAX_THREADS allows more.

When asked for more, numexpr 2.14 was seen to print an error and run one thread.
"""

_VARIABLE_OF = {"openblas": "OPENBLAS_NUM_THREADS", "mkl": "MKL_NUM_THREADS", "blis": "BLIS_NUM_THREADS"}
"""The variable for each of threadpoolctl's library names. Any other library is sized like OpenMP."""


def pool_sizes(user_environ: Mapping[str, str], threads: int) -> dict[str, int]:
    """Return each pool's size by its variable: `threads`, or fewer if the user's variables ask for fewer."""
    found = {}
    for name, fallbacks in _FALLBACKS.items():
        asked = (_parse_size(user_environ.get(each)) for each in (name, *fallbacks))
        found[name] = min(threads, next(filter(None, asked), threads))
    numexpr_most = _parse_size(user_environ.get("NUMEXPR_MAX_THREADS")) or _NUMEXPR_MOST
    return found | {"NUMEXPR_NUM_THREADS": min(found["NUMEXPR_NUM_THREADS"], numexpr_most)}


def _parse_size(value: str | None) -> int | None:
    # OMP_NUM_THREADS may list a size for each level of nesting, as in "4,2". The first is the pool's size.
    outermost = (value or "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() and len(outermost) < 10 else None


def limit_loaded_pools(user_environ: Mapping[str, str], threads: int) -> Callable[[], None]:
    """Resize the pools of the libraries that are already loaded, and return a function that undoes it."""
    wanted = pool_sizes(user_environ, threads)
    with ExitStack() as undo:
        for library in _loaded_libraries():
            if earlier := library.num_threads:
                undo.callback(library.set_num_threads, earlier)
                library.set_num_threads(wanted[_VARIABLE_OF.get(library.internal_api, _OPENMP)])
        if numexpr := sys.modules.get("numexpr"):
            undo.callback(numexpr.set_num_threads, numexpr.set_num_threads(wanted["NUMEXPR_NUM_THREADS"]))
        if "numba" in sys.modules and not user_environ.get("NUMBA_NUM_THREADS"):
            from hwlease_cpu import numba_pool

            undo.callback(numba_pool.resize, numba_pool.resize(threads))
        return undo.pop_all().close


def _loaded_libraries() -> list[Any]:
    # Importing threadpoolctl sets KMP_DUPLICATE_LIB_OK (see the top of threadpoolctl.py, version 3.8). That
    # would switch off Intel OpenMP's check for a second runtime, in this process and in all its children.
    was_set = "KMP_DUPLICATE_LIB_OK" in os.environ
    from threadpoolctl import ThreadpoolController

    if not was_set:
        os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
    return list(ThreadpoolController().lib_controllers)
