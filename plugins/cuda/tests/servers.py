"""Simulated NVIDIA servers. One description drives both the NVML stand-in and a fake nvidia-smi.

A GPU is described by a dict whose keys are the settings listed in nvml_standin.c, so `{}` is an idle H100.
The key `instances` maps each MIG slot to another such dict, and `names` maps pids to process names.
A key such as `nvmlDeviceGetPowerUsage` makes that reading fail with the given status.
"""

import ctypes
from pathlib import Path

PROCESS_TYPES = {"compute": "C", "mps": "M", "graphics": "G"}
RECOVERY = {-1: "N/A", 0: "None", 1: "Reset", 2: "Reboot"}
COMPUTE_MODES = {0: "Default", 2: "Prohibited", 3: "Exclusive_Process"}
ERRORS = {3: "N/A", 4: "Insufficient Permissions", 10: "Timeout", 999: "Unknown Error"}
MODEL = "NVIDIA H100 80GB HBM3"
LIBRARY_NOT_FOUND = 12
POWER_QUERY = "nvidia-smi --query-gpu=index,power.draw,pci.bus_id --format=csv,noheader,nounits"


def uuid(index, slot=None):
    if slot is None:
        return f"GPU-a{index:07x}-0000-4000-8000-000000000000"
    return f"MIG-a{index:07x}-0000-4000-8000-{slot + 1:012x}"


def bus_id(index):
    return f"00000000:{0x1A + 0x10 * index:02X}:00.0"


def mig(*gpu_instances, **gpu):
    """Describe a GPU in MIG mode that has one compute instance in each of these GPU instances."""
    instances = {slot: {"gpu_instance": each, "total_mib": 9984} for slot, each in enumerate(gpu_instances)}
    return {"mig": 1, "instances": instances, **gpu}


def failing(status, *calls):
    """Describe a GPU on which these calls, such as `PowerUsage`, fail with an NVML status."""
    calls += ("TemperatureV",) if "Temperature" in calls else ()
    return {f"nvmlDeviceGet{call}": status for call in calls}


class NvmlStandIn:
    """The compiled stand-in for NVML, and the settings file that controls its answers."""

    def __init__(self, library, host):
        self.library, self.file = ctypes.CDLL(str(library)), host.folder / "nvml.txt"
        host.environ |= {"LD_LIBRARY_PATH": str(Path(library).parent), "NVML_STANDIN": str(self.file)}
        self.file.write_text("")

    def set(self, scope, **settings):
        """Add settings for a scope such as `all` or `gpu2`. They apply from the next NVML call on."""
        with self.file.open("a") as file:
            for key, value in settings.items():
                if isinstance(value, dict):
                    value = " ".join(f"{pid}:{mib}" for pid, mib in value.items())
                file.write(f"{scope} {key} {value}\n")

    def show(self, *gpus):
        """Make the stand-in report these GPUs."""
        self.set("all", count=len(gpus))
        for index, gpu in enumerate(gpus):
            self.set(f"gpu{index}", **{key: gpu[key] for key in gpu.keys() - {"instances", "names"}})
            self.set("all", **{f"process{pid}": name for pid, name in gpu.get("names", {}).items()})
            for slot, instance in gpu.get("instances", {}).items():
                self.set(f"gpu{index}.{slot}", name=f"{MODEL} MIG 1g.10gb", **instance)

    def uninstall(self):
        """Make NVML appear to be missing. The stand-in stays on the path, so a real NVML is not loaded."""
        self.set("all", nvmlInitWithFlags=LIBRARY_NOT_FOUND)


def install_tool(host, *gpus):
    """Add a fake nvidia-smi that reports these GPUs."""
    host.add_tool("nvidia-smi -q -x", report(dict(enumerate(gpus))))
    host.add_tool("nvidia-smi -L", "".join(map(list_entry, range(len(gpus)), gpus)))


def list_entry(index, gpu):
    """Return the lines that `nvidia-smi -L` prints for one GPU."""
    lines = [f"GPU {index}: {gpu.get('name', MODEL)} (UUID: {uuid(index)})\n"]
    for position, slot in enumerate(gpu.get("instances", {})):
        lines.append(f"  MIG 1g.10gb     Device  {position}: (UUID: {uuid(index, slot)})\n")
    return "".join(lines)


def report(gpus):
    """Return the output of `nvidia-smi -q -x` for a dict from index to GPU."""
    elements = (f'<gpu id="{bus_id(index)}">\n{_gpu(index, gpu)}</gpu>\n' for index, gpu in gpus.items())
    body = _xml(driver_version="580.105.08") + "".join(elements)
    return f'<?xml version="1.0" ?>\n<nvidia_smi_log>\n{body}</nvidia_smi_log>\n'


def _xml(**children):
    return "".join(f"\t<{tag}>{value}</{tag}>\n" for tag, value in children.items())


def _gpu(index, gpu):
    instances = list(gpu.get("instances", {}).values())
    elements = (
        _xml(index=i, **_ids(each), fb_memory_usage=_memory(each)) for i, each in enumerate(instances)
    )
    return _xml(
        product_name=_reading(gpu, "Name", gpu.get("name", MODEL)),
        product_architecture="Hopper",
        display_active="Enabled" if gpu.get("display") else "Disabled",
        driver_model=_xml(current_dm="WDDM" if gpu.get("wddm") else "N/A"),
        c2c_mode="Enabled" if gpu.get("c2c") else "Disabled",
        mig_mode=_xml(current_mig="Enabled" if gpu.get("mig") else "Disabled"),
        mig_devices="".join(_xml(mig_device=each) for each in elements) or "None",
        uuid=gpu.get("uuid", uuid(index)),
        minor_number=gpu.get("minor", index),
        gpu_recovery_action=RECOVERY[gpu.get("recovery", 0)],
        pci=_xml(pci_bus_id=gpu.get("pci", bus_id(index))),
        fb_memory_usage=_memory(gpu),
        compute_mode=COMPUTE_MODES[gpu.get("compute_mode", 0)],
        utilization=_xml(
            gpu_util=_reading(
                gpu, "UtilizationRates", "N/A" if gpu.get("mig") else f"{gpu.get('utilization', 0)} %"
            )
        ),
        ecc_errors=_xml(
            volatile=_xml(dram_correctable=3, dram_uncorrectable=gpu.get("ecc", 0)),
            aggregate=_xml(dram_uncorrectable=3),
        ),
        remapped_rows=_xml(
            remapped_row_pending="Yes" if gpu.get("remap_pending") else "No",
            remapped_row_failure="Yes" if gpu.get("remap_failed") else "No",
        ),
        temperature=_xml(gpu_temp=_reading(gpu, "Temperature", f"{gpu.get('temperature', 31)} C")),
        module_power_readings=_xml(average_power_draw="999.00 W"),
        gpu_power_readings=_xml(
            average_power_draw=_reading(gpu, "PowerUsage", f"{gpu.get('power_mw', 70000) / 1000:.2f} W")
        ),
        processes=_reading(
            gpu,
            "ComputeRunningProcesses_v3",
            "".join(_processes(owner, gpu.get("names", {})) for owner in (gpu, *instances)),
        ),
        accounted_processes=_xml(accounted_process_info=_xml(pid=1)),
    )


def _reading(gpu, call, value):
    return ERRORS.get(gpu.get(f"nvmlDeviceGet{call}"), value)


def _ids(owner):
    if "gpu_instance" not in owner:
        return {"gpu_instance_id": "N/A", "compute_instance_id": "N/A"}
    return {"gpu_instance_id": owner["gpu_instance"], "compute_instance_id": owner.get("compute_instance", 0)}


def _memory(owner):
    return _xml(total=f"{owner.get('total_mib', 81559)} MiB", used=f"{owner.get('used_mib', 0)} MiB")


def _processes(owner, names):
    memory_by_pid = {pid: mib for key in PROCESS_TYPES for pid, mib in owner.get(key, {}).items()}
    elements = (
        _xml(
            **_ids(owner),
            pid=pid,
            type="+".join(letter for key, letter in PROCESS_TYPES.items() if pid in owner.get(key, {})),
            process_name=names.get(pid, ""),
            used_memory="N/A" if mib < 0 else f"{mib} MiB",
        )
        for pid, mib in memory_by_pid.items()
    )
    return "".join(_xml(process_info=each) for each in elements)
