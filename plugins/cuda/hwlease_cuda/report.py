"""Parses the XML report of `nvidia-smi -q -x` and the list that `nvidia-smi -L` prints.

Elements are looked up by their full paths, because their names are not unique. In recorded reports,
`fb_memory_usage` also appears inside each MIG (Multi-Instance GPU) instance of an A100, and the names of the
power readings also appear in the blocks for the memory and the module of a GB200.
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
_TEMPERATURE_PATH, _UTILIZATION_PATH = "temperature/gpu_temp", "utilization/gpu_util"
_NO_VALUE = ("", "-", "N/A", "None", "Not Supported", "Not Found")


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
    root = toolkit.xml_report(text, "nvidia_smi_log")
    gpus = root.findall("gpu")
    # Copy the driver's version into each `<gpu>` element, because `parse_card` is given only that element.
    for gpu in gpus:
        gpu.extend(root.findall("driver_version"))
    return gpus


def parse_card(index: int, gpu: Element, listed: Mapping[str, Mapping[int, ListedInstance]]) -> Card:
    """Return the `Card` for a `<gpu>` element. `listed` is `Listing.instances`, which names MIG instances."""
    name, uuid = _text(gpu, "product_name"), gpu.findtext("uuid", "")
    in_mig_mode = gpu.findtext("mig_mode/current_mig") == "Enabled"
    return Card(
        index=index,
        name=name if name and not _is_error(name) else cards.UNKNOWN_MODEL,
        # A UUID normally begins with `GPU-`, but a Jetson's has no prefix.
        uuid=uuid if re.fullmatch(r"GPU-[\w-]+|[0-9a-fA-F-]{36}", uuid) else None,
        pci=toolkit.pci_address(gpu.findtext("pci/pci_bus_id")) or toolkit.pci_address(gpu.get("id")),
        minor=toolkit.integer(gpu.findtext("minor_number")),
        labels={
            "driver_version": _text(gpu, "driver_version"),
            "architecture": _text(gpu, "product_architecture"),
        },
        drives_display=gpu.findtext("display_active") == "Enabled",
        under_windows=gpu.findtext("driver_model/current_dm") in ("WDDM", "MCDM", "TCC"),
        coherent=gpu.findtext("c2c_mode") == "Enabled" or gpu.findtext("addressing_mode") == "ATS",
        utilization=toolkit.integer(gpu.findtext(_UTILIZATION_PATH)),
        power_w=_watts(gpu),
        temperature_c=toolkit.number(gpu.findtext(_TEMPERATURE_PATH)),
        usage=_usage(gpu, gpu, gpu.iterfind("processes/process_info")),
        instances=list(_instances(gpu, listed.get(uuid, {}))) if in_mig_mode else None,
        health=_health(gpu),
    )


def _text(element: Element, path: str) -> str:
    """Return the text at a path, or "" if nvidia-smi says there that it has no value."""
    text = element.findtext(path, "")
    return "" if text.strip("[]") in _NO_VALUE else text


def _watts(gpu: Element) -> float | None:
    return next(filter(None, (toolkit.watts(gpu.findtext(path)) for path in _POWER_PATHS)), None)


def _usage(gpu: Element, owner: Element, processes: Iterable[Element]) -> Usage:
    """Return the usage of `owner`, which is the GPU or one of its MIG instances."""
    total, used = (toolkit.mib(owner.findtext(f"fb_memory_usage/{name}")) for name in ("total", "used"))
    # If `<processes>` holds text such as `Unknown Error` instead of elements, the processes are unknown. No
    # recorded report shows this case.
    return Usage(total, used, list(_processes(processes)), _text(gpu, "processes") or None)


def _processes(elements: Iterable[Element]) -> Iterator[Process]:
    for process in elements:
        # The type is C for compute, G for graphics, M for a client of the Multi-Process Service, or a
        # combination such as C+G.
        kinds = (process.findtext("type") or "C").split("+")
        if (pid := toolkit.integer(process.findtext("pid"))) is not None:
            yield Process(
                pid=pid,
                name=_text(process, "process_name"),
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
            yield Instance(gpu_instance, compute_instance, uuid, profile, _usage(gpu, mig, own))


def _instance_ids(element: Element) -> tuple[int | None, int | None]:
    ids = element.findtext("gpu_instance_id"), element.findtext("compute_instance_id")
    return toolkit.integer(ids[0]), toolkit.integer(ids[1])


def _health(gpu: Element) -> Health:
    values = (element.text or "" for element in gpu.iter() if element.tag != "process_name")
    volatile = (element for element in gpu.iterfind("ecc_errors/volatile/*") if "uncorr" in element.tag)
    errors = [*(element.text for element in volatile), gpu.findtext("ecc_errors/volatile/double_bit/total")]
    return Health(
        unreachable=next(filter(_is_lost_message, values), None) or _failed_readings(gpu),
        recovery_action=_recovery_action(gpu),
        remap_failed=gpu.findtext("remapped_rows/remapped_row_failure") == "Yes",
        remap_pending=gpu.findtext("remapped_rows/remapped_row_pending") == "Yes",
        uncorrected_errors=sum(toolkit.integer(count) or 0 for count in errors),
        compute_mode=gpu.findtext("compute_mode", "Default"),
    )


def _failed_readings(gpu: Element) -> str | None:
    name, load, temperature = (
        _text(gpu, path) for path in ("product_name", _UTILIZATION_PATH, _TEMPERATURE_PATH)
    )
    power = next(filter(_is_error, (_text(gpu, path) for path in _POWER_PATHS)), "")
    errors = list(filter(_is_error, (name, load, power, temperature)))
    return cards.failed_readings(errors, toolkit.number(temperature))


def _is_error(value: str) -> bool:
    """Return whether nvidia-smi printed an error, such as `Unknown Error` or `ERR!`, in place of a value."""
    return re.search(r"(?i)\berr(or)?\b|timeout|not ready", value) is not None or _is_lost_message(value)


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
