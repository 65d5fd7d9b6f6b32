"""Reads the cards through hy-smi when the library fails. Older hosts have only Hygon's rocm-smi.

No single call gives every field, and a release may reject any call, so the results of several are merged.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_hygon import HYHAL_HOMES, cards, driver, output
from hwlease_hygon.output import ERROR_FIELD, FieldsByCard

SAMPLE_INTERVAL_S = 5.0
TOPOLOGY_TIMEOUT_S = 12.0
BUSY_MEMORY_PERCENT = 2
"""If the tool gives a card's used memory only as a percentage (VRAM%), the card is busy from this value.

Idle cards show 0%. On a 64 GiB card, 2% is just over 1 GiB, the limit that applies when the MiB are known.
"""

_INVENTORY_FLAGS = ("--showproductname", "--showbus", "--showmeminfo vram")
_TOTAL_FIELD, _USED_FIELD = "vram total memory", "vram total used memory"


def devices(host: Host) -> list[Device]:
    """Return the cards in the order of the tool's indices.

    The list is empty if the tool is AMD's and Hygon's driver is not loaded. Otherwise, raises `DriverError`
    if Hygon's tool is missing, if no call lists a card, or if the calls for the PCI addresses fail.
    """
    smi = _smi(host)
    found: FieldsByCard = {}

    def merge(answer: FieldsByCard | None) -> bool:
        """Add the latest call's fields and errors to `found`, and return whether that call succeeded."""
        for index, values in (*answer.items(), *output.card_errors(smi.said).items()) if answer else ():
            found.setdefault(index, {}).update(values)
        return answer is not None

    if (
        not merge(smi.ask(output.parse_table))
        and smi.name == "rocm-smi"
        and output.is_from_amd_tool(smi.said)
    ):
        if driver.is_loaded(host):
            raise toolkit.Missing("hy-smi is not installed, and this rocm-smi is AMD's", driver.FIX)
        host.note("this rocm-smi is AMD's")
        return []
    address_fault = None
    if not merge(smi.ask(output.parse_fields, *" ".join(_INVENTORY_FLAGS).split())):
        address_fault = smi.fault
        # Try the flags one at a time. On a Z100L, a call with many flags printed errors although a simpler
        # call worked (gpustack/gpustack#1508).
        for call in _INVENTORY_FLAGS:
            merge(smi.ask(output.parse_fields, *call.split()))
            if call == "--showbus":
                address_fault = smi.fault or address_fault
    if not found:
        raise smi.failure()
    if address_fault and not any(map(_pci_address, found.values())):
        # Without PCI addresses, hwlease could identify the cards only by index, and indices differ between
        # containers. Fail, so that two containers cannot lease one card.
        raise DriverError(address_fault, driver.FIX)
    for refusal in smi.refusals[:1]:
        host.note(refusal)
    if 0 not in found:
        host.warn(
            f"{smi.name} numbers the cards from {min(found)}, and HIP from 0: check that a job gets the card "
            "that it leased"
        )
    if not any(driver.unique_id(host, _pci_address(values)) for values in found.values()):
        merge(smi.ask_twice(output.parse_fields, "--showuniqueid"))
    any_has_readings = any(map(_has_readings, found.values()))
    listed = [_device(host, index, values, any_has_readings) for index, values in sorted(found.items())]
    processes = smi.ask(_complete_processes, "--showpids") or []
    return cards.complete_devices(host, listed, processes, smi.fault)


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the direct links that `--showtopo` shows, or an empty list if the tool rejects that call."""
    return _smi(host).require(output.parse_direct_links, "--showtopo", timeout=TOPOLOGY_TIMEOUT_S) or []


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a power sensor for each card: its hwmon file if it has one, or else the tool's table."""
    found: list[Sensor] = []
    for device in devices:
        if path := toolkit.power_file(host, device.pci):
            found += cards.card_sensor(
                device, devices, method="sampled", path=path, scale=1e-6, interval_s=0.25
            )
        elif device.power_w:
            found += cards.card_sensor(device, devices, method="sampled", interval_s=SAMPLE_INTERVAL_S)
    return found


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return the watts in the tool's table, by sensor id. Raises `DriverError` if the tool fails.

    The table has no energy counter, so the counter sensors that `library` created are omitted.
    """
    if all(sensor.method == "counter" for sensor in sensors):
        return {}
    smi = _smi(host)
    if not (rows := smi.ask(output.parse_table)):
        raise smi.failure()
    # The table has no PCI addresses. Reading them takes another run of the tool, so they are cached, and read
    # again only when the set of cards in the table changes.
    addresses = host.once(_addresses)
    if addresses.keys() != rows.keys() and any(any(sensor.addresses) for sensor in sensors):
        buses = smi.require(output.parse_fields, "--showbus") or {}
        addresses.clear()
        addresses |= {index: _pci_address(buses.get(index, {})) for index in rows}
    listed = [
        Device(index=index, name="", pci=addresses.get(index), power_w=_watts(values))
        for index, values in rows.items()
    ]
    return toolkit.watts_by_sensor(sensors, listed)


def _addresses(host: Host) -> dict[int, str | None]:
    """Create the cache of PCI addresses by card index. `read_energy` keeps it through `host.once`."""
    return {}


def _smi(host: Host) -> toolkit.Tool:
    folders = [f"{home}/bin" for home in (*HYHAL_HOMES, *driver.dtk_homes(host))]
    return toolkit.Tool(
        host, ("hy-smi", "rocm-smi"), folders, env=dict.fromkeys(toolkit.HIP_MASKS), fix=driver.FIX
    )


def _complete_processes(text: str) -> list[cards.Process]:
    if not text.endswith("\n"):
        raise DriverError("is cut off")
    output.require_last_line(text)
    return output.parse_processes(text)


def _device(host: Host, index: int, values: Mapping[str, str], any_has_readings: bool) -> Device:
    pci, used = _pci_address(values), toolkit.mib(values.get(_USED_FIELD))
    percent = toolkit.number(values.get("vram%")) or 0
    # A card without readings is faulty if other cards have some, or if the tool printed a row or an error for
    # it. If only `--showbus` worked, no card has readings, and none is faulty.
    unreadable = not _has_readings(values) and (
        any_has_readings or "vram%" in values or ERROR_FIELD in values
    )
    name = values.get("card series", "")
    device = Device(
        index=index,
        name=cards.model_name(None if name == "N/A" else name),
        uuid=toolkit.hsa_uuid(driver.unique_id(host, pci) or values.get("unique id")),
        pci=pci,
        memory_total_mib=toolkit.mib(values.get(_TOTAL_FIELD)),
        memory_used_mib=used,
        utilization=toolkit.integer(values.get("dcu%")),
        # Prefer the kernel's power sensor (hwmon) to the table's AvgPwr column. One unverified report (BW1000
        # cards, SDK release 26.04) has AvgPwr at 79 to 95 W while hwmon gave 564 W.
        power_w=toolkit.power_w(host, pci) or _watts(values),
        temperature_c=toolkit.number(values.get("temp")),
        healthy=False if unreadable else None,
        fault=f"cannot be read: {values.get(ERROR_FIELD, 'every reading is N/A')}" if unreadable else None,
        busy_reason=f"{percent:g}% of its memory in use"
        if used is None and percent >= BUSY_MEMORY_PERCENT
        else None,
    )
    return toolkit.with_errors(device, toolkit.errors_in(" ".join(values.values())))


def _pci_address(values: Mapping[str, str]) -> str | None:
    return toolkit.pci_address(values.get("pci bus"))


def _watts(values: Mapping[str, str]) -> float | None:
    return toolkit.watts(values.get("avgpwr") or values.get("power"))


def _has_readings(values: Mapping[str, str]) -> bool:
    return any(
        toolkit.number(values.get(name)) for name in (_TOTAL_FIELD, "temp", "avgpwr", "power", "vram%")
    )
