"""Parses the XML report of `nvidia-smi -q -x` and the list that `nvidia-smi -L` prints.

Elements are looked up by their full paths, because their names are not unique. In recorded reports,
`fb_memory_usage` also appears inside each MIG instance (A100), and the names of the power readings also
appear in the blocks for the memory and the module (GB200).
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from hwlease import toolkit
from hwlease_cuda import cards
from hwlease_cuda.cards import Card, Health, Instance, Process, Usage

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

LOST_MESSAGE = "Unable to determine the device handle"

_POWER_PATHS = [
    f"{block}/{reading}"
    for block in ("gpu_power_readings", "power_readings")
    for reading in ("power_draw", "average_power_draw", "instant_power_draw")
]


class ListedInstance(NamedTuple):
    """A MIG instance in `nvidia-smi -L`, with a profile such as `1g.10gb`."""

    profile: str
    uuid: str


class Listing(NamedTuple):
    """The facts in `nvidia-smi -L` that the XML report lacks: GPU indices, and the names of MIG instances."""

    indices: list[int]
    instances: dict[str, dict[int, ListedInstance]]
    """The outer key is the GPU's UUID, and the inner key is the instance's index on that GPU."""
    lost: list[str]
    """nvidia-smi prints one of these error lines for each GPU that does not answer."""


def parse_listing(text: str) -> Listing:
    """Return the GPUs, MIG instances and lost-GPU errors in the text, ignoring all other lines."""
    found = Listing([], {}, [])
    instances: dict[int, ListedInstance] = {}
    for line in (" ".join(line.split()) for line in text.splitlines()):
        if gpu := re.fullmatch(r"GPU (\d+): .*\(UUID: (\S+)\)", line):
            found.indices.append(int(gpu[1]))
            instances = found.instances[gpu[2]] = {}
        elif mig := re.fullmatch(r"MIG (\S+) Device (\d+): \(UUID: (\S+)\)", line):
            instances[int(mig[2])] = ListedInstance(profile=mig[1], uuid=mig[3])
        elif LOST_MESSAGE in line:
            found.lost.append(line)
    return found


def parse_lost_card(index: int, line: str) -> Card:
    """Return an unreachable `Card` with the PCI address that nvidia-smi's error line gives.

    The line looks like `Unable to determine the device handle for GPU0000:07:00.0: Unknown Error`, with or
    without a space after `GPU` (pdbear/syno_nvidia_gpu_driver#22).
    """
    pci = toolkit.pci_address(re.sub("(?i)gpu", " ", line))
    return Card(index=index, pci=pci, health=Health(unreachable=line))


def parse_gpus(text: str) -> list[Element]:
    """Return the `<gpu>` elements of the XML report. Raise `DriverError` if the report is cut off."""
    return toolkit.xml_report(text, "nvidia_smi_log").findall("gpu")


def in_mig_mode(gpu: Element) -> bool:
    """Return whether MIG is currently enabled on the GPU that this element describes."""
    return gpu.findtext("mig_mode/current_mig") == "Enabled"


def parse_card(index: int, gpu: Element, listed: Mapping[str, Mapping[int, ListedInstance]]) -> Card:
    """Return the `Card` for a `<gpu>` element. `listed` is `Listing.instances`, which names MIG instances."""
    name, uuid = gpu.findtext("product_name", ""), gpu.findtext("uuid", "")
    watts = (toolkit.watts(toolkit.number(gpu.findtext(path))) for path in _POWER_PATHS)
    return Card(
        index=index,
        name=cards.UNKNOWN_MODEL if name in ("", "N/A") or _is_lost_message(name) else name,
        uuid=uuid if re.fullmatch(r"GPU-[\w-]+", uuid) else None,
        pci=toolkit.pci_address(gpu.findtext("pci/pci_bus_id")) or toolkit.pci_address(gpu.get("id")),
        utilization=toolkit.integer(gpu.findtext("utilization/gpu_util")),
        power_w=next(filter(None, watts), None),
        temperature_c=toolkit.number(gpu.findtext("temperature/gpu_temp")),
        usage=_usage(gpu, gpu.iterfind("processes/process_info")),
        instances=list(_instances(gpu, listed.get(uuid, {}))) if in_mig_mode(gpu) else None,
        health=_health(gpu),
    )


def _usage(owner: Element, processes: Iterable[Element]) -> Usage:
    total, used = (toolkit.mib(owner.findtext(f"fb_memory_usage/{name}")) for name in ("total", "used"))
    return Usage(total, used, list(_processes(processes)))


def _processes(elements: Iterable[Element]) -> Iterator[Process]:
    for process in elements:
        # The type is C for compute, G for graphics, M for an MPS client, or a combination such as C+G.
        kinds = (process.findtext("type") or "C").split("+")
        if (pid := toolkit.integer(process.findtext("pid"))) is not None:
            yield Process(
                pid=pid,
                name=process.findtext("process_name", ""),
                memory_mib=toolkit.mib(process.findtext("used_memory")),
                compute=kinds != ["G"],
                graphics="G" in kinds,
            )


def _instances(gpu: Element, listed: Mapping[int, ListedInstance]) -> Iterator[Instance]:
    for position, mig in enumerate(gpu.iterfind("mig_devices/mig_device")):
        gpu_instance, compute_instance = ids = _instance_ids(mig)
        if gpu_instance is not None and compute_instance is not None:
            index = toolkit.integer(mig.findtext("index"))
            profile, uuid = listed.get(position if index is None else index, (None, None))
            own = (each for each in gpu.iterfind("processes/process_info") if _instance_ids(each) == ids)
            yield Instance(gpu_instance, compute_instance, uuid, profile, _usage(mig, own))


def _instance_ids(element: Element) -> tuple[int | None, int | None]:
    ids = element.findtext("gpu_instance_id"), element.findtext("compute_instance_id")
    return toolkit.integer(ids[0]), toolkit.integer(ids[1])


def _health(gpu: Element) -> Health:
    values = (element.text or "" for element in gpu.iter() if element.tag != "process_name")
    volatile = (element for element in gpu.iterfind("ecc_errors/volatile/*") if "uncorr" in element.tag)
    errors = [*(element.text for element in volatile), gpu.findtext("ecc_errors/volatile/double_bit/total")]
    return Health(
        unreachable=next(filter(_is_lost_message, values), None),
        recovery_action=_recovery_action(gpu),
        remap_failed=gpu.findtext("remapped_rows/remapped_row_failure") == "Yes",
        remap_pending=gpu.findtext("remapped_rows/remapped_row_pending") == "Yes",
        uncorrected_errors=sum(toolkit.integer(count) or 0 for count in errors),
        prohibited=gpu.findtext("compute_mode") == "Prohibited",
    )


def _is_lost_message(value: str) -> bool:
    """Return whether nvidia-smi printed an error such as `GPU is lost` in place of a value.

    No recorded report shows this, so the wording is unverified.
    """
    return "GPU is lost" in value or "GPU requires re" in value


def _recovery_action(gpu: Element) -> str | None:
    """Return the value for `Health.recovery_action`. The tool's wording of an action is unverified."""
    action = gpu.findtext("gpu_recovery_action", "")
    if re.search("(?i)reset|reboot|drain|recover", action):
        return action
    if gpu.findtext("gpu_reset_status/reset_required") == "Yes":
        return "Reset"
    return "" if action == "None" else None
