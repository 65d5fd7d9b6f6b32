"""The hwlease plugin that watches a job's devices: it reports their use, and can stop or trace the job.

hwlease imports this file at every launch, so each hook imports the modules that it needs when it is called.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import hwlease

if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace


@hwlease.hookimpl
def hwlease_add_options(parser: ArgumentParser) -> None:
    from hwlease_watch.flags import add_flags

    add_flags(parser)


@hwlease.hookimpl
def hwlease_watch_job(lease: hwlease.LeaseInfo, options: Namespace) -> hwlease.Watcher:
    from hwlease_watch.watcher import JobWatcher

    return JobWatcher(lease, options.idle_timeout, options.enforce, options.trace)
