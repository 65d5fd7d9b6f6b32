"""AMD's direct links between GPUs (XGMI, or Infinity Fabric), as the compute driver lists them in sysfs."""

from __future__ import annotations

from hwlease import Host, Link
from hwlease_amd import topology

_XGMI = 11
_LANE_MB_PER_S = 50_000
"""The `max_bandwidth` of one link on an MI200-series card, which hwlease counts as one lane.

Two dies of an MI250 are joined by one, two or four such links.
"""


def xgmi_links(host: Host) -> list[Link]:
    """Return the direct links between the GPUs. The core finds the PCIe paths itself."""
    nodes = topology.gpu_nodes(host)
    indices = {node.number: index for index, node in enumerate(nodes)}
    found = {}
    for index, node in enumerate(nodes):
        for folder in host.find(f"{node.folder}/io_links", r"\d+"):
            link = topology.read_properties(host, folder)
            peer = indices.get(link.get("node_to", -1))
            if link.get("type") == _XGMI and peer is not None and peer != index:
                # Two partitions of one card should rank above two separate cards. So the link between two
                # partitions gets at least two lanes, even if the driver reports no bandwidth for it.
                least_lanes = 2 if nodes[peer].pci == node.pci else 1
                lanes = max(least_lanes, link.get("max_bandwidth", 0) // _LANE_MB_PER_S)
                a, b = sorted((index, peer))
                found[a, b] = Link(a=a, b=b, kind="fabric", lanes=lanes, label="XGMI")
    return list(found.values())
