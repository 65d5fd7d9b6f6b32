"""Fake AMD GPUs, and the sysfs files or the amd-smi table that describe them."""

from dataclasses import dataclass, field, replace

NODES = "/sys/class/kfd/kfd/topology/nodes"
PROCESSES = "/sys/class/kfd/kfd/proc"
MIB = 2**20


@dataclass
class Gpu:
    """An idle MI300X, unless told otherwise. Memory is in MiB, and `files` changes its PCI folder."""

    bus: int
    function: int = 0
    partition: int | None = None
    device_id: int = 0x74A1
    gfx: int = 90402
    total: int = 196592
    used: int = 284
    load: int = 0
    watts: int = 137
    files: dict = field(default_factory=dict)
    properties: dict = field(default_factory=dict)

    @property
    def pci(self):
        return f"0000:{self.bus:02x}:00.{self.function}"

    @property
    def folder(self):
        return f"/sys/bus/pci/devices/{self.pci}"


def radeon(bus, **fields):
    files = {"mem_info_vram_vendor": "hynix", "revision": "0xc8", **fields.pop("files", {})}
    usual = Gpu(bus, device_id=0x744C, gfx=110000, total=24560, used=28, watts=17, files=files)
    return replace(usual, **fields)


def apu(bus=0x7A, **fields):
    """Return the GPU inside a Ryzen. Its desktop fills its 512 MiB, and 5 GiB of the host's RAM."""
    memory = {"vram_total": 512, "vram_used": 500, "gtt_total": 31000, "gtt_used": 5120}
    files = {f"mem_info_{name}": mib * MIB for name, mib in memory.items()} | fields.pop("files", {})
    usual = Gpu(bus, device_id=0x164E, gfx=100306, total=31000, watts=9, files=files)
    return replace(usual, properties={"unique_id": 0}, **fields)


def partitions(bus, count=4, mode="QPX", total=49148):
    files = {
        "current_compute_partition": mode,
        "current_memory_partition": "NPS1",
        "mem_info_vram_total": 196592 * MIB,
        "mem_info_vram_used": 90000 * MIB,
    }
    return [Gpu(bus, partition=number, total=total, files=files) for number in range(count)]


def metrics(version, offset=24, count=0):
    """Return a `gpu_metrics` file with an energy count at this offset."""
    content = bytearray(b"\x11" * 120)
    content[:4] = bytes([120, 0, *version])
    content[offset : offset + 8] = count.to_bytes(8, "little")
    return bytes(content)


class Kfd:
    """The driver's files for a CPU, which is node 0, and for some GPUs, which are nodes 1 and up."""

    def __init__(self, host, *gpus):
        self.host, self.gpus = host, gpus
        host.add_file("/dev/kfd")
        host.add_file("/sys/module/amdgpu/version", "6.14.2\n")
        host.add_file(PROCESSES + "/.keep")
        self.write_properties(f"{NODES}/0", cpu_cores_count=32, simd_count=0, vendor_id=0)
        for position, gpu in enumerate(gpus):
            self._add_node(position, gpu)
            if not gpu.partition:
                self._add_card(gpu)

    def write_properties(self, folder, **properties):
        lines = (f"{key} {value}\n" for key, value in properties.items() if value is not None)
        self.host.add_file(f"{folder}/properties", "".join(lines))

    def _add_node(self, position, gpu):
        folder, minor = f"{NODES}/{position + 1}", 128 + 2 * position
        properties = {
            "cpu_cores_count": 0,
            "simd_count": 96,
            "gfx_target_version": gpu.gfx,
            "vendor_id": 0x1002,
            "device_id": gpu.device_id,
            "location_id": gpu.bus << 8 | (gpu.partition or gpu.function),
            "domain": 0,
            "drm_render_minor": minor,
            "unique_id": 0xABC << 48 | gpu.bus << 8 | gpu.function,
        }
        self.write_properties(folder, **properties | gpu.properties)
        self.write_properties(f"{folder}/mem_banks/0", heap_type=1, size_in_bytes=gpu.total * MIB)
        self.host.add_file(f"{folder}/gpu_id", f"{5000 + position}\n")
        self.host.add_file(f"/dev/dri/renderD{minor}")

    def _add_card(self, gpu):
        files = {
            "mem_info_vram_total": gpu.total * MIB,
            "mem_info_vram_used": gpu.used * MIB,
            "gpu_busy_percent": gpu.load,
            "power/runtime_status": "active",
            "hwmon/hwmon3/power1_input": gpu.watts * 10**6,
            "hwmon/hwmon3/temp2_input": 41500,
        }
        for name, value in (files | gpu.files).items():
            self.write(gpu, name, value)

    def write(self, gpu, name, value):
        """Write one of a card's files. With a value of None, reading the file fails with EIO."""
        file = self.host.add_file(f"{gpu.folder}/{name}", f"{value}\n")
        if isinstance(value, bytes):
            file.write_bytes(value)
        elif value is None:
            file.unlink()
            file.symlink_to("/proc/self/mem")

    def add_process(self, pid, mib=None, queues=()):
        """Add a process that has started the runtime. `mib` and `queues` name GPUs by their positions."""
        for position in range(len(self.gpus)):
            size = (mib or {}).get(position, 0) * MIB
            self.host.add_file(f"{PROCESSES}/{pid}/vram_{5000 + position}", f"{size}\n")
        for number, position in enumerate(queues):
            self.host.add_file(f"{PROCESSES}/{pid}/queues/{number}/gpuid", str(5000 + position))

    def link(self, a, b, kind=11, bandwidth=50000):
        for near, far in ((a, b), (b, a)):
            folder = f"{NODES}/{near + 1}/io_links/{far + 1}"
            self.write_properties(folder, type=kind, node_to=far + 1, max_bandwidth=bandwidth)


def row(index, **values):
    """Return the values of an idle MI300X in amd-smi's table."""
    usual = {
        "bdf": f"0000:{0x11 * (index + 1):02x}:00.0",
        "name": "AMD Instinct MI300X",
        "hip": index,
        "oam": index,
        "mode": "SPX/NPS1",
        "load": "0 %",
        "temp": "39 °C",
        "uec": 0,
        "fan": "N/A",
        "power": "137/750 W",
        "memory": "284/196592 MB",
    }
    return {"index": index, **usual, **values}


def smi_table(rows, processes=(), more_headings=""):
    """Return what amd-smi prints. Each process is the text of its line."""
    edge, rule = f"+{'-' * 88}+", f"|{'-' * 43}+{'-' * 44}|"

    def line(left, right=None):
        return f"| {left:86} |" if right is None else f"| {left:41} | {right:>42} |"

    lines = [edge, line("AMD-SMI 26.1.0+0a1b2c3d   amdgpu version: 6.14.2   ROCm version: 7.1.0"), rule]
    lines += [line("BDF  GPU-Name", "Mem-Uti  Temp  UEC  Power-Usage")]
    lines += [line("GPU  HIP-ID  OAM-ID  Partition-Mode", "GFX-Uti  Fan  Mem-Usage"), rule.replace("-", "=")]
    for each in rows:
        lines += [
            line("{bdf} {name}".format(**each), "3 %  {temp}  {uec}  {power}".format(**each)),
            line("{index}  {hip}  {oam}  {mode}".format(**each), "{load}  {fan}  {memory}".format(**each)),
            rule,
        ]
    lines[-1:] = [f"+{rule[1:-1]}+", edge, line("Processes:")]
    lines += [line(f"GPU  PID  Process Name  GTT_MEM  VRAM_MEM  MEM_USAGE  CU %  {more_headings}")]
    lines += [f"|{'=' * 88}|", *map(line, processes or ["No running processes found"]), edge]
    return "\n".join(lines) + "\n"
