"""Describe one of your jobs, whether it waits, runs or has finished."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from hwlease._base.messages import printable
from hwlease._base.units import format_duration, format_share
from hwlease.cli.job_arguments import JOB_HELP, find_job
from hwlease.cli.views.job_label import as_written
from hwlease.engine.pool import Store, describe_job, describe_outcome

EXAMPLE = """\
hwlease show train
hwlease show 3f9a --json"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help=JOB_HELP)
    parser.add_argument("--json", action="store_true", help="print its report so far, and its state")


def execute(args: argparse.Namespace) -> int:
    job = describe_job(Store(os.environ), find_job(args.job))
    if args.json:
        print(json.dumps(job, indent=1))
    else:
        for heading, text in _rows(job):
            if text:
                print(f"{heading:<11}{printable(text)}")
    return 0


def _rows(job: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    yield "id", job["id"] if job["kind"] == "job" else f"{job['id']} (a {job['kind']})"
    yield "name", job["name"]
    yield "state", ": ".join(filter(None, (job["state"], job["reason"] or _progress(job["jobs"]))))
    if job["state"] == "finished":
        who = job["stopped_by"] and f"by {job['stopped_by']}"
        yield "outcome", "; ".join(filter(None, (describe_outcome(job), who, job["stop_reason"])))
    if job["kind"] != "reservation":  # A reservation's command is only hwlease's own `sleep`.
        yield "command", as_written(job["command"])
    yield "folder", job["cwd"]
    yield "host", job["host"]
    yield "after", ", ".join(job["after"])
    yield "inside", job["parent"]
    yield "devices", ", ".join(map(_device, job["devices"]))
    yield "share", format_share(job["memory_mib"], job["memory_fraction"])
    yield "CPUs", job["cpus"]
    yield "submitted", _local_time(job["submitted"])
    yield "started", _local_time(job["started"])
    yield "until", _local_time(job["until"])
    yield "ran for", format_duration(job["wall_s"]) if job["wall_s"] else None
    yield "log", job["log"]


def _progress(counts: Mapping[str, int] | None) -> str | None:
    text = "{succeeded} succeeded, {failed} failed, {running} running, {to_run} to run"
    return text.format_map(counts) if counts else None


def _device(device: Mapping[str, Any]) -> str:
    return f"{device['backend']} {device['index']} ({device['name']})" if "index" in device else device["key"]


def _local_time(timestamp: str | None) -> str | None:
    return timestamp and f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}"
