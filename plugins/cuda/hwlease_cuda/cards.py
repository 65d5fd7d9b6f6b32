"""The description of a GPU, as NVIDIA's management library (NVML) or nvidia-smi gives it.

`library` and `report` each fill in a `Card`. MIG (Multi-Instance GPU) divides a GPU into instances that jobs
use like separate GPUs. MPS (Multi-Process Service) runs several processes' work on a GPU through one server
process.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

IDLE_MIB = 1024
"""A GPU with more memory in use than this is busy, even if no process is listed on it."""
DESKTOP_MIB = 4096
"""A graphical desktop is assumed to use at most this much memory, or half the GPU's if that is less."""
DESKTOP_LOAD, IDLE_LOAD = 50, 10
"""The utilization, in percent, from which a GPU is assumed to be running a job.

`DESKTOP_LOAD` applies to a GPU that shows a desktop, and `IDLE_LOAD` to any other.
"""

UNKNOWN_MODEL = "NVIDIA GPU"
MISMATCH_FIX = "the driver was upgraded while loaded: reboot, or reload the nvidia kernel modules"
DRIVER_FIX = "load or reinstall NVIDIA's driver, and see `dmesg | grep NVRM`; start a container with --gpus"
MPS_VIEW_VARIABLE = "NVML_MPS_DEVICE_ENUMERATION"
"""With this variable set, NVML lists the parts into which MPS divides GPUs, in place of the GPUs.

Those parts have no processes, health or energy (nvml.h).

hwlease unsets the variable before it reads the GPUs, so that processes with and without the variable lease a
GPU under the same names.
"""

# These are words in the names of the GPUs of Jetson and DGX Spark, which use the host's RAM.
_SYSTEMS_ON_CHIP = frozenset(("GB10", "Orin", "Thor", "Xavier", "(nvgpu)"))


class Process(NamedTuple):
    """A process that has a compute context, a graphics context or both on a GPU."""

    pid: int
    name: str
    """This is empty if the name cannot be read."""
    memory_mib: int | None
    compute: bool
    graphics: bool


class Usage(NamedTuple):
    """The memory and the processes of a GPU or of a MIG instance."""

    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    processes: Sequence[Process] = ()
    processes_fault: str | None = None
    """This is the driver's error message if it has a list of processes but did not give it."""


class Instance(NamedTuple):
    """A MIG compute instance, which is the smallest part of a partitioned GPU that a job can use."""

    gpu_instance: int
    compute_instance: int
    uuid: str | None
    profile: str | None
    usage: Usage


class Health(NamedTuple):
    """The driver's indicators of whether a GPU is fit to run jobs."""

    unreachable: str | None = None
    """This is the driver's error message if the GPU does not answer."""
    recovery_action: str | None = None
    """The driver asks for this action, such as "Reset". It is "" for none, and None on an older driver."""
    remap_failed: bool = False
    remap_pending: bool = False
    uncorrected_errors: int = 0
    compute_mode: str = "Default"
    """This is spelled as nvidia-smi does: Default, Exclusive_Thread, Prohibited or Exclusive_Process."""

    @property
    def fault(self) -> str | None:
        """Return the reason why the GPU must not be leased, or None if there is none."""
        if self.unreachable:
            return self.unreachable
        if self.recovery_action:
            return f"the driver asks for recovery: {self.recovery_action}"
        if self.remap_failed:
            return "a faulty row of its memory could not be remapped"
        return "its compute mode is Prohibited" if self.compute_mode == "Prohibited" else None


class Card(NamedTuple):
    """One physical GPU, as NVML or nvidia-smi describes it."""

    # mypy objects to this field because it hides the method `tuple.index`.
    index: int  # type: ignore[assignment]
    health: Health
    name: str = UNKNOWN_MODEL
    uuid: str | None = None
    pci: str | None = None
    utilization: int | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    usage: Usage = Usage()
    instances: Sequence[Instance] | None = None
    """This is None if MIG is off, and empty if MIG is on but this process can use no instance."""
    minor: int | None = None
    """The number in /dev/nvidiaN, which is not always the index."""
    labels: Mapping[str, str | None] = {}
    drives_display: bool = False
    under_windows: bool = False
    """Whether the driver is that of Windows, as in WSL2."""
    coherent: bool = False
    """Whether the GPU is joined to the CPU so that Linux can use its memory as a NUMA node."""
    shows_others_processes: bool = False
    """Whether the GPU's list may include processes of other GPUs. `to_devices` fills this in.

    A recorded report shows that WSL2 lists every process on every GPU.
    """

    @property
    def is_on_chip(self) -> bool:
        """Whether the GPU is part of the CPU's chip and has no memory of its own."""
        return not _SYSTEMS_ON_CHIP.isdisjoint(self.name.split())

    @property
    def is_loaded(self) -> bool:
        """Whether the GPU shows more load than it would with no job."""
        has_desktop = self.drives_display or self.under_windows
        return (self.utilization or 0) >= (DESKTOP_LOAD if has_desktop else IDLE_LOAD)

    @property
    def desktop_mib(self) -> int:
        """The most memory that a desktop is taken to use on this GPU."""
        return max(IDLE_MIB, min(DESKTOP_MIB, (self.usage.memory_total_mib or 0) // 2))


def failed_readings(errors: Sequence[str], temperature_c: float | None) -> str | None:
    """Return the value for `Health.unreachable` if a GPU's firmware has stopped answering, or else None.

    `errors` has the messages that came in place of the GPU's name, utilization, power and temperature. A
    single error is no fault, because some working GPUs, such as those of laptops, fail to give their power.
    """
    return f"its readings fail: {errors[0]}" if len(errors) > 1 and temperature_c is None else None
