"""Helpers that vendor plugins share, for calling a vendor's library or tool and parsing its answers.

Import the toolkit only in the module that reads the hardware. Every launch imports each plugin's top module,
even on a host without that vendor's devices.
"""

from hwlease._base.pci import pci_address
from hwlease.toolkit.clibrary import CallError, CLibrary
from hwlease.toolkit.devices import Process, labels, warn_of_ecc, with_processes
from hwlease.toolkit.faults import errors_in, mark_unreadable, process_error, with_errors, with_process_fault
from hwlease.toolkit.files import driver_files, drm_nodes
from hwlease.toolkit.masks import has_nvidia, pick
from hwlease.toolkit.matrix import link_matrix
from hwlease.toolkit.sources import Missing, Sources, first_source
from hwlease.toolkit.tables import blocks, cells, is_border
from hwlease.toolkit.tool import Tool
from hwlease.toolkit.values import integer, mib, number, watts
from hwlease.toolkit.xmlreport import xml_report

__all__ = [
    "CLibrary",
    "CallError",
    "Missing",
    "Process",
    "Sources",
    "Tool",
    "blocks",
    "cells",
    "driver_files",
    "drm_nodes",
    "errors_in",
    "first_source",
    "has_nvidia",
    "integer",
    "is_border",
    "labels",
    "link_matrix",
    "mark_unreadable",
    "mib",
    "number",
    "pci_address",
    "pick",
    "process_error",
    "warn_of_ecc",
    "watts",
    "with_errors",
    "with_process_fault",
    "with_processes",
    "xml_report",
]
