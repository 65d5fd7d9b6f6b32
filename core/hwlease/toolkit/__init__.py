"""Helpers that plugins share.

A vendor's plugin calls its library or tool with them, and parses the answers. A site's plugin reads typed
values and prints its output with them, as hwlease's own commands do.

Import the toolkit only in the hook or module that needs it. Every launch imports each plugin's top module,
even on a host without that vendor's devices. Each name is imported on first use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from hwlease._base.lazy import lazy_exports

if TYPE_CHECKING:
    from hwlease._base.csv_cells import csv_safe
    from hwlease._base.files import append_json_line, write_atomically
    from hwlease._base.messages import plural, printable, say
    from hwlease._base.pci import pci_address
    from hwlease._base.typed_times import parse_since
    from hwlease._base.units import format_duration, format_joules, format_mib, parse_duration
    from hwlease.engine.pool import user_name
    from hwlease.toolkit.clibrary import CallError, CLibrary
    from hwlease.toolkit.device_lists import device_entries, find_devices
    from hwlease.toolkit.devices import Process, labels, warn_of_ecc, with_processes
    from hwlease.toolkit.faults import (
        errors_in,
        mark_unreadable,
        process_error,
        with_errors,
        with_process_fault,
    )
    from hwlease.toolkit.files import driver_files, drm_nodes
    from hwlease.toolkit.hip_masks import HIP_MASKS, hip_variables, hip_visible
    from hwlease.toolkit.identity import current_indices, watts_by_sensor, without_repeated_uuids
    from hwlease.toolkit.kfd_cards import hsa_uuid, hwmon_files, power_file, power_w, uncorrected_errors
    from hwlease.toolkit.masks import has_nvidia, pick
    from hwlease.toolkit.matrix import link_matrix
    from hwlease.toolkit.output import bar, print_table
    from hwlease.toolkit.sources import Missing, Sources, first_source
    from hwlease.toolkit.tables import blocks, cells, cells_by_heading, is_border, row_blocks
    from hwlease.toolkit.tool import Tool
    from hwlease.toolkit.values import integer, mib, number, number_before, percent, used_and_total_mib, watts
    from hwlease.toolkit.xmlreport import xml_report
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "hwlease._base.csv_cells": ("csv_safe",),
            "hwlease._base.files": ("append_json_line", "write_atomically"),
            "hwlease._base.messages": ("plural", "printable", "say"),
            "hwlease._base.pci": ("pci_address",),
            "hwlease._base.typed_times": ("parse_since",),
            "hwlease._base.units": ("format_duration", "format_joules", "format_mib", "parse_duration"),
            "hwlease.engine.pool": ("user_name",),
            "hwlease.toolkit.clibrary": ("CallError", "CLibrary"),
            "hwlease.toolkit.device_lists": ("device_entries", "find_devices"),
            "hwlease.toolkit.devices": ("Process", "labels", "warn_of_ecc", "with_processes"),
            "hwlease.toolkit.faults": (
                "errors_in",
                "mark_unreadable",
                "process_error",
                "with_errors",
                "with_process_fault",
            ),
            "hwlease.toolkit.files": ("driver_files", "drm_nodes"),
            "hwlease.toolkit.hip_masks": ("HIP_MASKS", "hip_variables", "hip_visible"),
            "hwlease.toolkit.identity": ("current_indices", "watts_by_sensor", "without_repeated_uuids"),
            "hwlease.toolkit.kfd_cards": (
                "hsa_uuid",
                "hwmon_files",
                "power_file",
                "power_w",
                "uncorrected_errors",
            ),
            "hwlease.toolkit.masks": ("has_nvidia", "pick"),
            "hwlease.toolkit.matrix": ("link_matrix",),
            "hwlease.toolkit.output": ("bar", "print_table"),
            "hwlease.toolkit.sources": ("Missing", "Sources", "first_source"),
            "hwlease.toolkit.tables": ("blocks", "cells", "cells_by_heading", "is_border", "row_blocks"),
            "hwlease.toolkit.tool": ("Tool",),
            "hwlease.toolkit.values": (
                "integer",
                "mib",
                "number",
                "number_before",
                "percent",
                "used_and_total_mib",
                "watts",
            ),
            "hwlease.toolkit.xmlreport": ("xml_report",),
        },
    )

__all__ = [
    "HIP_MASKS",
    "CLibrary",
    "CallError",
    "Missing",
    "Process",
    "Sources",
    "Tool",
    "append_json_line",
    "bar",
    "blocks",
    "cells",
    "cells_by_heading",
    "csv_safe",
    "current_indices",
    "device_entries",
    "driver_files",
    "drm_nodes",
    "errors_in",
    "find_devices",
    "first_source",
    "format_duration",
    "format_joules",
    "format_mib",
    "has_nvidia",
    "hip_variables",
    "hip_visible",
    "hsa_uuid",
    "hwmon_files",
    "integer",
    "is_border",
    "labels",
    "link_matrix",
    "mark_unreadable",
    "mib",
    "number",
    "number_before",
    "parse_duration",
    "parse_since",
    "pci_address",
    "percent",
    "pick",
    "plural",
    "power_file",
    "power_w",
    "print_table",
    "printable",
    "process_error",
    "row_blocks",
    "say",
    "uncorrected_errors",
    "used_and_total_mib",
    "user_name",
    "warn_of_ecc",
    "watts",
    "watts_by_sensor",
    "with_errors",
    "with_process_fault",
    "with_processes",
    "without_repeated_uuids",
    "write_atomically",
    "xml_report",
]
