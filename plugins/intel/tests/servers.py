"""Simulated hosts with Intel's GPUs: their sysfs, their processes in /proc, and a fake xpu-smi."""

import json
from dataclasses import dataclass, field, replace

import hwlease_intel as plugin
from hwlease import Host


@dataclass(frozen=True)
class Gpu:
    """One GPU. `processes` holds a pid, a name and the MiB of each process that the tool lists."""

    pci: str
    device_id: int = 0xE211
    name: str = "Intel(R) Arc(TM) Pro B60 Graphics"
    driver: str = "xe"
    tiles: int = 1
    total_mib: int = 24480
    used_mib: int = 40
    processes: list = field(default_factory=list)
    extra: dict = field(default_factory=dict)


INTEGRATED = Gpu("0000:00:02.0", 0xA780, "Intel(R) UHD Graphics 770", "i915", total_mib=30000)


def arcs(count, **changes):
    return [Gpu(f"0000:{0x1A + 0x20 * n:02x}:00.0", **changes) for n in range(count)]


def max_1550s(count, **changes):
    model = {"device_id": 0x0BD5, "name": "Intel(R) Data Center GPU Max 1550", "total_mib": 131072}
    return [replace(gpu, driver="i915", tiles=2, **model, **changes) for gpu in arcs(count)]


def folder_of(gpu):
    return f"/sys/bus/pci/devices/{gpu.pci}"


def install_sysfs(host, *gpus, without_nodes=()):
    """Add the GPUs to sysfs and /dev. The numbers of their nodes fall, so that they say nothing of order."""
    for position, gpu in enumerate(gpus):
        folder, number = folder_of(gpu), len(gpus) - position
        host.add_file(f"{folder}/uevent", f"DRIVER={gpu.driver}\nPCI_ID=8086:{gpu.device_id:04X}\n")
        host.add_file(f"/sys/bus/pci/drivers/{gpu.driver}/bind")
        host.add_link(f"/sys/bus/pci/drivers/{gpu.driver}/{gpu.pci}", folder)
        for node in (f"card{number}", f"renderD{127 + number}"):
            host.add_file(f"{folder}/drm/{node}/dev")
            if gpu not in without_nodes:
                host.add_file(f"/dev/dri/{node}")
        for tile in range(gpu.tiles):
            gts = [f"tile{tile}/gt{2 * tile + n}" for n in (0, 1)]
            for gt in gts if gpu.driver == "xe" else [f"drm/card{number}/gt/gt{tile}"]:
                host.add_file(f"{folder}/{gt}/id")
        if gpu is not INTEGRATED:
            add_hwmon(host, gpu, 3, gpu.driver, **_CHANNELS[gpu.driver])


_CHANNELS = {
    "i915": {"energy1_input": 7_000_000, "temp1_input": 41000},
    "xe": {
        "energy1_input": 0,
        "energy1_label": "card",
        "energy2_input": 7_000_000,
        "energy2_label": "pkg",
        "temp10_input": 70000,
        "temp10_label": "vram_ch_4",
        "temp2_input": 41000,
        "temp2_label": "pkg",
    },
}


def add_hwmon(host, gpu, number, name, **files):
    for file, value in {"name": name, **files}.items():
        host.add_file(f"{folder_of(gpu)}/hwmon/hwmon{number}/{file}", f"{value}\n")


def add_client(host, gpu, pid, name, size, fd=7, client=None):
    """Give a process in /proc an open render node, on which it holds `size`, such as `300 MiB`."""
    region = "vram0" if gpu.driver == "xe" else "local0"
    fields = {"client-id": client or fd, "pdev": gpu.pci, "total-system": "9000 MiB", f"total-{region}": size}
    text = "".join(f"drm-{key}:\t{value}\n" for key, value in fields.items())
    link = host.add_file(f"/proc/{pid}/fd/{fd}")
    link.unlink()
    link.symlink_to("/dev/dri/renderD128")
    host.add_file(f"/proc/{pid}/fdinfo/{fd}", f"pos:\t0\n{text}drm-total-cycles-ccs:\t88888888888\n")
    host.add_file(f"/proc/{pid}/comm", f"{name}\n")


def install_tool(host, *gpus, release=1):
    """Install an xpu-smi that numbers these GPUs in the order given."""
    host.add_tool("xpu-smi discovery", discovery(gpus))
    listed = [_identity(number, gpu) for number, gpu in enumerate(gpus)]
    host.add_tool("xpu-smi discovery -j", json.dumps({"device_list": listed}, indent=4))
    for number, gpu in enumerate(gpus):
        details = {
            "memory_physical_size_byte": str(gpu.total_mib << 20),
            "memory_free_size_byte": str(gpu.total_mib - gpu.used_mib << 20),
            "number_of_tiles": str(gpu.tiles),
            "driver_version": "1.2.3",
        }
        host.add_tool(f"xpu-smi discovery -d {number} -j", json.dumps(details | listed[number], indent=4))
    rows = [f"{pid}  {name}  {number}  0  {mib * 1024}  \n" for number, pid, name, mib in _processes(gpus)]
    host.add_tool("xpu-smi ps", "PID  Command  DeviceID  SHR  MEM\n" + "".join(rows))
    host.add_tool("xpu-smi", table(gpus) if release == 2 else "Intel XPU tool\nUsage: xpu-smi [Options]\n")


def _identity(number, gpu):
    return {
        "device_id": number,
        "device_name": gpu.name,
        "pci_bdf_address": gpu.pci,
        "pci_device_id": hex(gpu.device_id),
        "uuid": f"00000000-0000-00{gpu.pci[5:7]}-0000-0000{gpu.device_id:04x}8086",
        "vendor_name": "Intel(R) Corporation",
        **gpu.extra,
    }


def _processes(gpus):
    return [(number, *process) for number, gpu in enumerate(gpus) for process in gpu.processes]


def _boxes(*blocks):
    border = "+------+------+\n"
    return border + "".join("".join(f"| {row} |\n" for row in block) + border for block in blocks)


def discovery(gpus):
    def rows(number, gpu):
        fields = [f"SOC UUID: {_identity(number, gpu)['uuid']}", f"PCI BDF Address: {gpu.pci}"]
        return [f"{number} | Device Name: {gpu.name}", *(f" | {each}" for each in fields)]

    return _boxes(["Device ID | Device Information"], *(rows(*each) for each in enumerate(gpus)))


def table(gpus, readings="35%  44C  61W / 200W"):
    def rows(number, gpu):
        first, *rest = [gpu.name[at : at + 22] for at in range(0, len(gpu.name), 22)] or [""]
        return [
            f"{number:>3}  {first:<22}  Off | {gpu.pci}  Off | Disabled",
            *(f"     {part} |  | " for part in rest),
            f"{readings} | {gpu.used_mib}MiB / {gpu.total_mib}MiB | 7%  Default",
        ]

    headings = ["GPU  Name  Persistence-M | Bus-Id  Disp.A | ECC", "Fan  Temp  Pwr | Memory-Usage | GPU-Util"]
    cards = _boxes(["Intel XPU-SMI v2.1"], headings, *(rows(*each) for each in enumerate(gpus)))
    running = [f"{number}  {pid}  C  {name}  {mib} MiB" for number, pid, name, mib in _processes(gpus)]
    running = running or ["No running GPU processes found."]
    return f"{cards}\n{_boxes(['Processes:', 'GPU  PID  Type  Process Name  GPU Memory Usage'], running)}"


def read(host, **variables):
    """Return the plugin's devices under these inherited variables."""
    return plugin.hwlease_enumerate(Host(host.environ | variables) if variables else host)


def visible(host, **variables):
    """Return the indices of the devices that these inherited variables leave visible."""
    shown = plugin.hwlease_mask(Host(host.environ | variables), read(host, **variables))
    return [device.index for device in shown]


def job_variables(host, *indices, **variables):
    """Return Intel's variables as a job on these devices gets them."""
    chosen = [device for device in read(host, **variables) if device.index in indices]
    changes = plugin.hwlease_visible_env(Host(host.environ | variables), chosen)
    return {name: value for name, value in (variables | changes).items() if value is not None}
