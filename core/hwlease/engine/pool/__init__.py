"""`Pool` and `Lease`, and the one way into the engine: code above it imports only the names listed here.

Start with `service.py`, which joins the engine's parts, and then read `lease.py`. Programs come in through
`pool.py` and `process_lease.py`, `hwlease run` through `foreground.py`, and the commands that act on other
processes' jobs through `job_control/`.

Each name is imported on first use. So it is listed twice: for type checkers, and in the table below.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

from __future__ import annotations

from typing import TYPE_CHECKING

from hwlease._base.lazy import lazy_exports

if TYPE_CHECKING:
    from hwlease.engine.affinity.confinement import Confinement, checked_cpus, confine, size_pools
    from hwlease.engine.affinity.partition import partition
    from hwlease.engine.energy.meter import Meter
    from hwlease.engine.energy.result import Energy, SensorEnergy
    from hwlease.engine.energy.window import Window
    from hwlease.engine.jobs.descendants import KEEPER_NAME
    from hwlease.engine.jobs.exec import find_program
    from hwlease.engine.jobs.history import NEVER_STARTED, history_path
    from hwlease.engine.jobs.job import Job, progress_of
    from hwlease.engine.jobs.job_records import JobRecords, has_started, without_placeholders
    from hwlease.engine.jobs.own_record import OwnRecord
    from hwlease.engine.jobs.report import Report, is_success
    from hwlease.engine.jobs.report_file import (
        holds_other_data,
        read_report,
        replace_earlier_report,
        write_report,
    )
    from hwlease.engine.placement.cpu_choice import near_cpus
    from hwlease.engine.placement.device_entries import backend_in, is_index, parse_device_list
    from hwlease.engine.placement.device_list import is_named_by
    from hwlease.engine.placement.refusals import describe_faults
    from hwlease.engine.placement.request import LONGEST_NAME, Request, make_request
    from hwlease.engine.placement.site_request import accept_request
    from hwlease.engine.pool.apply import applied_id
    from hwlease.engine.pool.foreground import run_in_foreground
    from hwlease.engine.pool.job_control.dependencies import DependencyFailed, acquire_after
    from hwlease.engine.pool.job_control.entering import enter_lease
    from hwlease.engine.pool.job_control.following import describe_outcome, wait_for_report
    from hwlease.engine.pool.job_control.job_details import describe_job
    from hwlease.engine.pool.job_control.live_jobs import SHORTEST_PREFIX, LiveRecord
    from hwlease.engine.pool.job_control.lookup import JobFinder, KnownJob, add_lost_jobs_to_history
    from hwlease.engine.pool.job_control.reservation import hold_reservation
    from hwlease.engine.pool.job_control.stop_targets import describe_unsupervised, jobs_to_stop, label_of
    from hwlease.engine.pool.job_control.stopping import Outcome, stop_jobs
    from hwlease.engine.pool.lease import Lease
    from hwlease.engine.pool.notices import notify
    from hwlease.engine.pool.pin import exec_pinned, plan_rank
    from hwlease.engine.pool.pool import Pool, discover
    from hwlease.engine.pool.preview import preview_request
    from hwlease.engine.pool.process_lease import current_lease, use
    from hwlease.engine.pool.rivals import rivals_of
    from hwlease.engine.pool.runtimes import runtime_already_started
    from hwlease.engine.pool.service import Service
    from hwlease.engine.pool.status import HeldLease, RunningBatch, Status, StrayProcess, WaitingRequest
    from hwlease.engine.pool.withdrawal import WithdrawalCheck
    from hwlease.engine.queue.waiting import Stopped
    from hwlease.engine.readings.cpu_model import read_cpu_model
    from hwlease.engine.readings.hardware import Hardware
    from hwlease.engine.readings.site_devices import accept_devices
    from hwlease.engine.store.batches import BatchCounts, BatchRecord, OwnBatch
    from hwlease.engine.store.container_files import describe_container_files
    from hwlease.engine.store.directory import Store, new_id, user_name
    from hwlease.engine.store.nesting import ParentEnded
    from hwlease.engine.store.owner_pids import describe_pid, local_pid
    from hwlease.engine.store.stop_requests import LONGEST_REASON, StopRequest, read_stop_request
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "hwlease.engine.affinity.confinement": ("Confinement", "checked_cpus", "confine", "size_pools"),
            "hwlease.engine.affinity.partition": ("partition",),
            "hwlease.engine.energy.meter": ("Meter",),
            "hwlease.engine.energy.result": ("Energy", "SensorEnergy"),
            "hwlease.engine.energy.window": ("Window",),
            "hwlease.engine.jobs.descendants": ("KEEPER_NAME",),
            "hwlease.engine.jobs.exec": ("find_program",),
            "hwlease.engine.jobs.history": ("NEVER_STARTED", "history_path"),
            "hwlease.engine.jobs.job": ("Job", "progress_of"),
            "hwlease.engine.jobs.job_records": ("JobRecords", "has_started", "without_placeholders"),
            "hwlease.engine.jobs.own_record": ("OwnRecord",),
            "hwlease.engine.jobs.report": ("Report", "is_success"),
            "hwlease.engine.jobs.report_file": (
                "holds_other_data",
                "read_report",
                "replace_earlier_report",
                "write_report",
            ),
            "hwlease.engine.placement.cpu_choice": ("near_cpus",),
            "hwlease.engine.placement.device_entries": ("backend_in", "is_index", "parse_device_list"),
            "hwlease.engine.placement.device_list": ("is_named_by",),
            "hwlease.engine.placement.refusals": ("describe_faults",),
            "hwlease.engine.placement.request": ("LONGEST_NAME", "Request", "make_request"),
            "hwlease.engine.placement.site_request": ("accept_request",),
            "hwlease.engine.pool.apply": ("applied_id",),
            "hwlease.engine.pool.foreground": ("run_in_foreground",),
            "hwlease.engine.pool.job_control.dependencies": ("DependencyFailed", "acquire_after"),
            "hwlease.engine.pool.job_control.entering": ("enter_lease",),
            "hwlease.engine.pool.job_control.following": ("describe_outcome", "wait_for_report"),
            "hwlease.engine.pool.job_control.job_details": ("describe_job",),
            "hwlease.engine.pool.job_control.live_jobs": ("SHORTEST_PREFIX", "LiveRecord"),
            "hwlease.engine.pool.job_control.lookup": ("JobFinder", "KnownJob", "add_lost_jobs_to_history"),
            "hwlease.engine.pool.job_control.reservation": ("hold_reservation",),
            "hwlease.engine.pool.job_control.stop_targets": (
                "describe_unsupervised",
                "jobs_to_stop",
                "label_of",
            ),
            "hwlease.engine.pool.job_control.stopping": ("Outcome", "stop_jobs"),
            "hwlease.engine.pool.lease": ("Lease",),
            "hwlease.engine.pool.notices": ("notify",),
            "hwlease.engine.pool.pin": ("exec_pinned", "plan_rank"),
            "hwlease.engine.pool.pool": ("Pool", "discover"),
            "hwlease.engine.pool.preview": ("preview_request",),
            "hwlease.engine.pool.process_lease": ("current_lease", "use"),
            "hwlease.engine.pool.rivals": ("rivals_of",),
            "hwlease.engine.pool.withdrawal": ("WithdrawalCheck",),
            "hwlease.engine.pool.runtimes": ("runtime_already_started",),
            "hwlease.engine.pool.service": ("Service",),
            "hwlease.engine.pool.status": (
                "HeldLease",
                "RunningBatch",
                "Status",
                "StrayProcess",
                "WaitingRequest",
            ),
            "hwlease.engine.queue.waiting": ("Stopped",),
            "hwlease.engine.readings.cpu_model": ("read_cpu_model",),
            "hwlease.engine.readings.hardware": ("Hardware",),
            "hwlease.engine.readings.site_devices": ("accept_devices",),
            "hwlease.engine.store.batches": ("BatchCounts", "BatchRecord", "OwnBatch"),
            "hwlease.engine.store.container_files": ("describe_container_files",),
            "hwlease.engine.store.directory": ("Store", "new_id", "user_name"),
            "hwlease.engine.store.nesting": ("ParentEnded",),
            "hwlease.engine.store.owner_pids": ("describe_pid", "local_pid"),
            "hwlease.engine.store.stop_requests": ("LONGEST_REASON", "StopRequest", "read_stop_request"),
        },
    )
