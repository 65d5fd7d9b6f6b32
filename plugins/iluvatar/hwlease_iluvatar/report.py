"""Parses the XML report that `ixsmi -q -x` prints.

It resembles nvidia-smi's report, but some tags differ. The tags here follow recorded reports of drivers 4.2.0
(MR-V100) and 4.4.0 (BI-V150S).
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from hwlease import toolkit
from hwlease_iluvatar import chips
from hwlease_iluvatar.chips import Chip

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


def parse_chips(text: str) -> list[Chip]:
    """Return the chips in a report. Raises `DriverError` if the text is not a complete ixsmi report."""
    # The report has no index, so a chip's position is its index. `minor_number` cannot be used, because it
    # numbers the node in /dev: in a container, chip 0 can be /dev/iluvatar3.
    report = toolkit.xml_report(text, "ixsmi_log")
    version = report.findtext("driver_version")
    return [_chip(index, gpu, version) for index, gpu in enumerate(report.findall("gpu"))]


def _chip(index: int, gpu: Element, driver_version: str | None) -> Chip:
    uuid, serial = gpu.findtext("uuid", ""), gpu.findtext("serial", "")
    pci = toolkit.pci_address(gpu.get("id")) or toolkit.pci_address(gpu.findtext("pci/pci_bus_id"))
    processes = [
        toolkit.Process(pid, toolkit.mib(each.findtext("used_memory")), each.findtext("process_name", ""))
        for each in gpu.iterfind("processes/*")
        if (pid := toolkit.integer(each.findtext("pid"))) is not None
    ]
    mode, process_text = gpu.findtext("compute_mode", ""), gpu.findtext("processes", "")
    fault = "its compute mode is Prohibited" if mode == "Prohibited" else None
    load, power = gpu.findtext("utilization/gpu_util"), gpu.findtext("power_readings/gpu_power_draw")
    temperature = gpu.findtext("temperature/gpu_temp")
    device = chips.make_device(
        index=index,
        name=gpu.findtext("product_name"),
        uuid=uuid if re.fullmatch(r"[\w-]{16,}", uuid) else None,
        pci=pci,
        minor=toolkit.integer(gpu.findtext("minor_number")),
        labels=toolkit.labels(driver_version=driver_version),
        shareable=not mode.startswith("Exclusive"),
        memory_total_mib=toolkit.mib(gpu.findtext("memory_usage/total")),
        memory_used_mib=toolkit.mib(gpu.findtext("memory_usage/used")),
        utilization=toolkit.integer(load),
        power_w=toolkit.number(power),
        temperature_c=toolkit.number(temperature),
        errors=toolkit.errors_in(f"{load} {power} {temperature}"),
        pids_fault=process_text if toolkit.errors_in(process_text) or "Permission" in process_text else None,
        processes=processes,
        fault=fault if pci else "ixsmi cannot read its PCI address",
    )
    board_w = toolkit.number(gpu.findtext("power_readings/board_power_draw"))
    # The two chips of a board have the same serial number (yunionio/telegraf, plugins/inputs/ixsmi).
    has_two_chips = board_w is not None or gpu.findtext("multigpu_board") == "Yes"
    return Chip(device, board=serial if has_two_chips and serial.isalnum() else None, board_w=board_w)
