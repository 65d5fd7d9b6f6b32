"""The ctypes binding of libdcmi.so, Huawei's management library (DCMI).

DCMI has two interfaces. Version 1 addresses a chip by its card and its slot on that card. Version 2, which is
the only one on the 950, addresses it by logical id. The structures and signatures follow
src/custom/include/dcmi_interface_api.h in the repository hicann/driver.
"""

from __future__ import annotations

from ctypes import Structure, byref, c_char, c_int, c_uint, c_uint64, c_ulong
from typing import NamedTuple

from hwlease import DriverError, Host
from hwlease.toolkit import CallError, CLibrary
from hwlease_ascend.advice import STATUSES, fix_for

UNSUPPORTED = -8255
MAX_CARDS = 64
MAX_PROCESSES = 256
"""The number of entries in the buffer for a chip's processes.

DCMI cannot be told the buffer's size, so the buffer is made much larger than should be needed.

Huawei's manual promises at most 32 entries, but the source in hicann/driver writes up to 64.
"""


class ChipInfo(Structure):
    """A chip's model, from `dcmi_get_device_chip_info_v2`. The call without `_v2` omits `npu_name`."""

    _fields_ = (
        ("type", c_char * 32),
        ("name", c_char * 32),
        ("version", c_char * 32),
        ("cores", c_uint),
        ("npu_name", c_char * 32),
    )


class HbmInfo(Structure):
    """The state of a chip's high-bandwidth memory, from `dcmi_get_device_hbm_info`."""

    _fields_ = (
        ("total_mib", c_uint64),
        ("frequency", c_uint),
        ("used_mib", c_uint64),
        ("temperature", c_int),
        ("bandwidth_percent", c_uint),
    )


class DdrInfo(Structure):
    """The state of a chip's DDR memory, from `dcmi_get_device_memory_info_v3`.

    The structure has 112 bytes, although a comment in dcmi_interface_api.h says 96.
    """

    _fields_ = (
        ("total_mib", c_uint64),
        ("available_mib", c_uint64),
        ("frequency", c_uint),
        ("hugepages", c_ulong * 3),
        ("percent", c_uint),
        ("reserved", c_char * 60),
    )


class PcieInfo(Structure):
    """A chip's PCI ids and address, from `dcmi_get_device_pcie_info_v2`."""

    _fields_ = (
        ("ids", c_uint * 4),
        ("domain", c_int),
        ("bus", c_uint),
        ("device", c_uint),
        ("function", c_uint),
        ("reserved", c_char * 32),
    )


class ProcessInfo(Structure):
    """A process and the memory that it holds on a chip, from `dcmi_get_device_resource_info`."""

    _fields_ = (("pid", c_int), ("bytes", c_ulong))


DieId = c_uint * 5


class Interface(NamedTuple):
    """The function names and constants that differ between the two versions of DCMI."""

    prefix: str
    chip_info: tuple[str, ...]
    pcie: str
    die: str
    processes: str
    die_kind: int
    """This selects which of a chip's ids to read: 1 for its `VDie ID`, or 2 for its `DDie ID`.

    A 950 has only the second.
    """
    load_kind: int
    """This selects which utilization to read: 2 for the AI cores, or 13 for the whole NPU."""


V1 = Interface("dcmi", ("chip_info_v2", "chip_info"), "pcie_info_v2", "die_v2", "resource_info", 1, 2)
V2 = Interface("dcmiv2", ("chip_info",), "pcie_info", "die_id", "proc_mem_info", 2, 13)


class Dcmi(CLibrary):
    """The loaded and initialised library. The constructor raises `DriverError` if either step fails."""

    def __init__(self, host: Host) -> None:
        super().__init__(host, ["libdcmi.so", *library_paths(host)], STATUSES)
        try:
            self.version = self._start()
        except CallError as error:
            raise DriverError(str(error), fix_for(str(error))) from None

    def _start(self) -> Interface:
        """Initialise the library and return its interface. On a 950, `dcmi_init` answers "not supported"."""
        try:
            self.call("dcmi_init")
        except CallError as error:
            if error.status not in (None, UNSUPPORTED) or not self.has("dcmiv2_init"):
                raise
            self.call("dcmiv2_init")
            return V2
        return V1

    def function_name(self, what: str) -> str:
        """Return the name of the C function that reads `what`, such as `dcmi_get_device_health`."""
        return f"{self.version.prefix}_get_device_{what}"

    def address(self, card: int, slot: int) -> tuple[int, ...]:
        """Return the arguments that select a chip in a DCMI call.

        Version 2 has no cards, so each chip is treated as a card whose id is the chip's logical id.
        """
        return (card, slot) if self.version is V1 else (card,)

    def cards(self) -> list[int]:
        """Return the ids of the cards. Raise `CallError` if the library cannot list them."""
        count, ids = c_int(), (c_int * MAX_CARDS)()
        if self.version is V1:
            self.query("dcmi_get_card_list", byref(count), ids, MAX_CARDS)
        else:
            self.query("dcmiv2_get_device_list", ids, byref(count), MAX_CARDS)
        return list(ids[: max(count.value, 0)])

    def slots(self, card: int) -> list[int]:
        """Return the slots of a card that hold NPUs (type 0), leaving out its management chips."""
        if self.version is V2:
            return [0]
        count = c_int()
        self.query("dcmi_get_device_num_in_card", card, byref(count))
        slots = range(min(count.value, MAX_CARDS))
        return [slot for slot in slots if not self.read_int(c_int, "dcmi_get_device_type", card, slot)]

    def logical_id(self, card: int, slot: int) -> int:
        """Return the id that ASCEND_RT_VISIBLE_DEVICES takes for a chip. Raise `CallError` on failure."""
        if self.version is V2:
            return card
        logical = c_int()
        # Unlike the other calls on a chip, this one takes its output pointer as the first argument.
        self.query("dcmi_get_device_logic_id", byref(logical), card, slot)
        return logical.value

    def physical_id(self, logical: int) -> int | None:
        """Return the N of the chip's /dev/davinciN, or None if the call fails."""
        if self.version is V2:
            # A 950's node is numbered by its logical id (Ascend/mind-cluster, api/k8s.md in the manual).
            return logical
        return self.read_int(c_uint, "dcmi_get_device_phyid_from_logicid", logical)

    def driver_version(self) -> str | None:
        """Return the driver's version, or None if the call fails."""
        return self.read_text(64, f"{self.version.prefix}_get_driver_version")


def library_paths(host: Host) -> list[str]:
    """Return the paths at which libdcmi.so may be installed, the likeliest first.

    Huawei's installer records a custom installation folder in /etc/ascend_install.info (hicann/driver).
    """
    lines = (host.read("/etc/ascend_install.info") or "").splitlines()
    custom_folders = [
        line.partition("=")[2].strip() for line in lines if line.startswith("Driver_Install_Path_Param=")
    ]
    drivers = [
        f"{folder}/driver/lib64/driver/libdcmi.so" for folder in (*custom_folders, "/usr/local/Ascend")
    ]
    return [*drivers, "/usr/local/dcmi/libdcmi.so"]
