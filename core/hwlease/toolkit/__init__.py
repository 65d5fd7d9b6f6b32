"""Helpers that vendor plugins share, for calling a vendor's library or tool and parsing its answers.

Import the toolkit only in the module that reads the hardware. Every launch imports each plugin's top module,
even on a host without that vendor's devices.
"""

from hwlease._base.pci import pci_address
from hwlease.toolkit.clibrary import CallError, CLibrary
from hwlease.toolkit.devices import Process, warn_of_ecc, with_processes
from hwlease.toolkit.masks import pick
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
    "first_source",
    "integer",
    "is_border",
    "link_matrix",
    "mib",
    "number",
    "pci_address",
    "pick",
    "warn_of_ecc",
    "watts",
    "with_processes",
    "xml_report",
]
