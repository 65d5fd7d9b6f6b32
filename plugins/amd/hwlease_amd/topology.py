"""The GPUs in the topology of the compute driver (KFD), found and numbered as AMD's runtime does.

The runtime's rules are in ROCm/rocm-systems, projects/rocr-runtime/libhsakmt/src/topology.c.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hwlease import DriverError, Host
from hwlease_amd import NODES, card

_VENDOR_ID = 0x1002
_PARTITION_BITS = 0b111
# These are the architectures of GPUs that are inside a CPU (APUs), such as a Ryzen, according to LLVM's table
# of AMD's processors.
_APU_ARCHITECTURES = (
    *("gfx700", "gfx801", "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036"),
    *("gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"),
)
_APU_METRICS_FORMATS = (2, 3)


class Node(NamedTuple):
    """A GPU, or a partition of one, that this process can see."""

    number: int
    properties: Mapping[str, int]
    hip_id: int
    pci: str
    partition: int | None = None

    @property
    def folder(self) -> str:
        return f"{NODES}/{self.number}"

    @property
    def render_node(self) -> str:
        return _render_node(self.properties)

    @property
    def architecture(self) -> str | None:
        """LLVM's name for the GPU, such as `gfx90a` for version 90010. Old kernels give none."""
        version = self.properties.get("gfx_target_version")
        return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None

    @property
    def is_instinct(self) -> bool:
        return is_instinct(self.architecture)


def is_instinct(architecture: str | None) -> bool:
    """Return whether an architecture is that of the MI100 or of a later Instinct."""
    return (architecture or "").startswith(("gfx908", "gfx90a", "gfx94", "gfx95", "gfx125"))


def gpu_nodes(host: Host) -> list[Node]:
    """Return AMD's GPUs in amd-smi's order, which is by PCI address and then by partition.

    Like the runtime, this skips a GPU whose files a device cgroup makes unreadable, and a GPU whose
    /dev/dri/renderD* node was not given to this container. The runtime (HIP) numbers the remaining GPUs in
    the order of their topology nodes, which gives `hip_id`.
    """
    nodes: list[Node] = []
    for number in sorted(int(name) for name in host.listdir(NODES) if name.isdecimal()):
        properties = read_properties(host, f"{NODES}/{number}")
        if properties.get("vendor_id") != _VENDOR_ID or not properties.get("simd_count"):
            continue
        if missing := {"location_id", "drm_render_minor"} - properties.keys():
            raise DriverError(
                f"{NODES}/{number}/properties lacks {' and '.join(sorted(missing))}",
                "upgrade the kernel or the amdgpu driver",
            )
        if host.exists(_render_node(properties)):
            nodes.append(Node(number, properties, hip_id=len(nodes), pci=_address(properties)))
    located = [_with_partition(host, node, nodes) for node in nodes]
    return sorted(located, key=lambda node: (node.pci, node.partition or 0))


def hides_gpus(host: Host) -> bool:
    """Return whether a cgroup or a container keeps any of the host's GPUs from this process."""
    nodes = (read_properties(host, folder) for folder in host.find(NODES, r"\d+"))
    return any(not each or (each.get("simd_count") and not host.exists(_render_node(each))) for each in nodes)


def read_properties(host: Host, folder: str) -> dict[str, int]:
    """Return the numbers in a folder's `properties` file by their keys, or nothing if it cannot be read."""
    lines = map(str.split, (host.read(f"{folder}/properties") or "").splitlines())
    return {words[0]: int(words[1]) for words in lines if len(words) == 2 and words[1].isdecimal()}


def is_integrated(host: Host, node: Node) -> bool:
    """Return whether a GPU is the integrated GPU of a CPU such as a Ryzen.

    The Instinct MI300A shares a package with CPU cores too. It does not count, because it is its host's main
    accelerator.
    """
    if node.is_instinct:
        return False
    if node.architecture in _APU_ARCHITECTURES or node.properties.get("cpu_cores_count"):
        return True
    # An APU that is newer than `_APU_ARCHITECTURES` is recognised by the format of its `gpu_metrics`. A GPU
    # with `mem_info_vram_vendor` has memory chips of its own, so it is no APU. A sleeping GPU is not read,
    # because the read could wake it.
    if host.exists(card.path(node.pci, "mem_info_vram_vendor")) or card.is_asleep(host, node.pci):
        return False
    metrics = card.metrics(host, node.pci)
    return metrics is not None and metrics.version[0] in _APU_METRICS_FORMATS


def _render_node(properties: Mapping[str, int]) -> str:
    # The path is built from the minor number, because a card's PCI folder lists only the render node of its
    # first partition (ROCm/legacy-rocm-build#4261).
    return f"/dev/dri/renderD{properties['drm_render_minor']}"


def _address(properties: Mapping[str, int]) -> str:
    domain, location = properties.get("domain", 0), properties["location_id"]
    return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 0x1F:02x}.{location & _PARTITION_BITS}"


def _with_partition(host: Host, node: Node, nodes: Sequence[Node]) -> Node:
    """Return the node with its card's address and its partition's number, if it is a partition.

    KFD puts a partition's number where the PCI function belongs, in the last digit of the address. That digit
    does not show whether the node is a partition: a virtual function has a real function number there, and
    the first partition has 0, as a whole card does. So the card's sysfs files are checked too.
    """

    def is_true_function(each: Node) -> bool:
        return not each.pci.endswith(".0") and host.exists(card.path(each.pci, "mem_info_vram_total"))

    first = f"{node.pci[:-1]}0"
    has_siblings = any(
        other.pci[:-1] == node.pci[:-1] and other is not node and not is_true_function(other)
        for other in nodes
    )
    if is_true_function(node) or not (
        has_siblings or card.compute_partition(host, first) not in (None, "SPX")
    ):
        return node
    return node._replace(pci=first, partition=node.properties["location_id"] & _PARTITION_BITS)
