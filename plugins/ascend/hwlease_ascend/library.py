"""Reads chips through DCMI, Huawei's management library."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import byref, c_int, c_uint
from itertools import combinations

from hwlease import Device, Host, Link, Sensor
from hwlease.toolkit import CallError, Process, mib, watts
from hwlease_ascend import chips
from hwlease_ascend.chips import Chip
from hwlease_ascend.dcmi import (
    MAX_PROCESSES,
    UNSUPPORTED,
    V1,
    ChipInfo,
    Dcmi,
    DdrInfo,
    DieId,
    HbmInfo,
    PcieInfo,
    ProcessInfo,
)

INTERVAL_S = 0.5

_HEALTH = {0: "OK", 1: "Warning", 2: "Alarm", 3: "Critical"}
_LINKS = {1: "SYS", 2: "PHB", 3: "HCCS", 4: "PXB", 5: "PIX", 6: "SIO", 7: "HCCS_SW", 8: "UB"}
# These statuses mean that a query is unsupported, not permitted or not allowed in a container. They do not
# mean that the chip is faulty.
_QUERY_UNAVAILABLE = (UNSUPPORTED, -8002, -8013)
# These statuses mean that the driver offers no process list here. "Not permitted" is not among them: it means
# that a list exists, which may hold a job that this user cannot see.
_NO_PROCESS_LIST = (UNSUPPORTED, -8013)


def devices(host: Host) -> list[Device]:
    """Return a device for each chip. Raise `DriverError` if the library cannot be used."""
    return chips.to_devices(host, host.once(_read_chips))


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the link between each pair of chips for which DCMI reports one."""
    dcmi = host.once(Dcmi)
    function = f"{dcmi.version.prefix}_get_topo_info_by_device_id"
    addresses = [
        (index, dcmi.address(chip.card, chip.slot))
        for index, chip in chips.with_indices(host.once(_read_chips))
    ]
    found = []
    for (a, address_a), (b, address_b) in combinations(addresses, 2):
        if label := _LINKS.get(dcmi.read_int(c_int, function, *address_a, *address_b) or 0):
            found.append(chips.to_link(a, b, label))
    return found


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return sensors of sampled power, because DCMI has no energy counter."""
    dcmi, found = host.once(Dcmi), host.once(_read_chips)
    without_chip_power = {chip.card for chip in found} - {chip.card for chip in found if chip.power_w}
    return chips.to_sensors(
        found, INTERVAL_S, [card for card in without_chip_power if _sensor_power(dcmi, card, 0)]
    )


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return watts by sensor id, leaving out any sensor that cannot be read now."""
    dcmi = host.once(Dcmi)
    places = chips.cards_and_slots(sensors, lambda card: _pci(dcmi, dcmi.address(card, 0)))
    return {name: power for name, place in places.items() if (power := _sensor_power(dcmi, *place))}


def _read_chips(host: Host) -> list[Chip]:
    """Return all chips. A card that fails is returned as one unhealthy chip, so that the others stay usable.

    A `CallError` without a status means that the library lacks a required function. It is raised, so that the
    plugin falls back to npu-smi.
    """
    dcmi = host.once(Dcmi)
    found: list[Chip] = []
    for card in dcmi.cards():
        host.report_progress()
        try:
            found += [_read_chip(dcmi, card, slot) for slot in dcmi.slots(card)]
        except CallError as error:
            if error.status is None:
                raise
            found.append(Chip(card, 0, health=str(error)))
    if chips.logical_ids_repeat(found):
        found = chips.numbered_in_order(found)
    version = dcmi.driver_version()
    return [chip._replace(driver_version=version) for chip in _match_npu_smi(found)]


def _match_npu_smi(found: Sequence[Chip]) -> list[Chip]:
    """Return the chips with the index and the power reading that npu-smi would show for them.

    npu-smi lists the 310 family by logical id, the A3 by physical id, and the other models by card id.
    """
    if chips.is_310(chip.name for chip in found):
        return [chip._replace(smi_index=chip.logical) for chip in found]
    if not any(chip.slot or chip.name == "Ascend910" for chip in found):
        return [chip._replace(smi_index=chip.card) for chip in found]
    # The only remaining family is the A3, which has two chips on a card and is named plain "Ascend910".
    # npu-smi 24.1.rc3.3 shows power only for the first chip of a card. It is unverified that this reading
    # covers the whole card.
    return [
        chip._replace(smi_index=chip.physical, power_w=None if chip.slot else chip.power_w) for chip in found
    ]


def _read_chip(dcmi: Dcmi, card: int, slot: int) -> Chip:
    version, address = dcmi.version, dcmi.address(card, slot)
    try:
        logical, health = dcmi.logical_id(card, slot), _health(dcmi, address)
    except CallError as error:
        if error.status is None:
            raise
        logical, health = None, str(error)
    info = next(
        filter(None, (dcmi.read(ChipInfo, dcmi.function_name(call), *address) for call in version.chip_info)),
        None,
    )
    die = dcmi.read(DieId, dcmi.function_name(version.die), *address, version.die_kind)
    with dcmi.errors(_QUERY_UNAVAILABLE) as errors:
        load = dcmi.read_int(c_uint, dcmi.function_name("utilization_rate"), *address, version.load_kind)
        temperature_c = dcmi.read_int(c_int, dcmi.function_name("temperature"), *address)
        power_w = _chip_power(dcmi, address)
    # The whole query fails if one process cannot be read (dcmi_get_npu_proc_mem_info in hicann/driver).
    with dcmi.errors(_NO_PROCESS_LIST) as process_errors:
        processes = _processes(dcmi, address)
    total_mib, used_mib = _memory(dcmi, address)
    return Chip(
        card,
        slot,
        logical=logical,
        physical=None if logical is None else dcmi.physical_id(logical),
        name=(info.name.decode(errors="replace").strip() if info else "") or "Ascend",
        pci=_pci(dcmi, address),
        die=chips.format_die_id(list(die or ())),
        health=health,
        memory_total_mib=total_mib,
        memory_used_mib=used_mib,
        # On a chip that is split into virtual NPUs, DCMI sets bit 9 (DCMI_VF_FLAG_BIT in its header), so a
        # value above 100 is not a percentage.
        utilization=load if load is not None and load <= 100 else None,
        power_w=power_w,
        temperature_c=temperature_c,
        processes=processes,
        process_fault=next(iter(process_errors), None),
        errors=tuple(errors),
    )


def _pci(dcmi: Dcmi, address: tuple[int, ...]) -> str | None:
    info = dcmi.read(PcieInfo, dcmi.function_name(dcmi.version.pcie), *address)
    if info is None or not any(bytes(info)):
        return None
    return f"{info.domain & 0xFFFFFFFF:04x}:{info.bus:02x}:{info.device:02x}.{info.function:x}"


def _health(dcmi: Dcmi, address: tuple[int, ...]) -> str | None:
    with dcmi.errors(_QUERY_UNAVAILABLE) as errors:
        level = dcmi.read_int(c_uint, dcmi.function_name("health"), *address)
    return next(iter(errors), None) if level is None else chips.health_from(_HEALTH.get(level, "UNKNOWN"))


def _memory(dcmi: Dcmi, address: tuple[int, ...]) -> tuple[int | None, int | None]:
    """Return the total and used MiB of the chip's high-bandwidth memory (HBM), or else of its DDR memory."""
    with dcmi.errors([UNSUPPORTED]) as errors:
        hbm = dcmi.read(HbmInfo, dcmi.function_name("hbm_info"), *address)
    if errors:
        return None, None
    if hbm and hbm.total_mib:
        return hbm.total_mib, hbm.used_mib
    ddr = dcmi.read(DdrInfo, "dcmi_get_device_memory_info_v3", *address) if dcmi.version is V1 else None
    if ddr is None or not ddr.total_mib:
        return None, None
    return ddr.total_mib, ddr.total_mib - ddr.available_mib if ddr.available_mib <= ddr.total_mib else None


def _processes(dcmi: Dcmi, address: tuple[int, ...]) -> tuple[Process, ...]:
    entries = (ProcessInfo * MAX_PROCESSES)()
    count = dcmi.read_int(c_int, dcmi.function_name(dcmi.version.processes), *address, entries)
    return tuple(Process(entry.pid, mib(entry.bytes, "B")) for entry in entries[: max(count or 0, 0)])


def _chip_power(dcmi: Dcmi, address: tuple[int, ...]) -> float | None:
    return watts((dcmi.read_int(c_int, dcmi.function_name("power_info"), *address) or 0) / 10)


def _sensor_power(dcmi: Dcmi, card: int, slot: int) -> float | None:
    """Return the watts of a chip, or of its whole card if the chip cannot report power. None means unknown.

    A 310P answers "not supported", but its card's management chip has a reading (youyve/nputop,
    docs/power.md).
    """
    deciwatts = c_int()
    try:
        dcmi.call(dcmi.function_name("power_info"), *dcmi.address(card, slot), byref(deciwatts))
    except CallError as error:
        if error.status != UNSUPPORTED or dcmi.version is not V1:
            return None
        deciwatts = dcmi.read(c_int, "dcmi_mcu_get_power_info", card) or c_int()
    return watts(deciwatts.value / 10)
