"""The variables that show a job AMD's GPUs, or hide them without upsetting a job on another maker's cards."""

from __future__ import annotations

from collections.abc import Sequence

from hwlease import Device, Host, toolkit
from hwlease_amd import HYGON_FILES, NODES

ROCR, _, CUDA = toolkit.HIP_MASKS


def showing(host: Host, devices: Sequence[Device]) -> dict[str, str | None]:
    """Return the variables that show a job exactly these GPUs."""
    variables = {ROCR: None, **toolkit.hip_variables(host, devices)}
    if CUDA in variables:
        # Ray gives each worker its own HIP_VISIBLE_DEVICES, and then refuses a CUDA variable that differs.
        variables[CUDA] = "" if _has_cuda_cards(host) else None
    return variables


def hiding(host: Host) -> dict[str, str | None]:
    """Return the variables for a job that has none of AMD's GPUs."""
    if any(map(host.exists, HYGON_FILES)) or host.which("hy-smi"):
        # The same variables choose Hygon's cards, so they are left to Hygon's plugin.
        return {}
    if not _has_cuda_cards(host):
        return toolkit.hip_variables(host, [])
    from hwlease_amd import topology

    # vLLM refuses a HIP_VISIBLE_DEVICES that differs from CUDA's, and some releases of Ray refuse any
    # ROCR_VISIBLE_DEVICES. A CUDA job must not fail for the sake of hiding the GPU inside the CPU.
    has_no_card = all(topology.is_integrated(host, node) for node in topology.gpu_nodes(host))
    return {} if has_no_card and host.listdir(NODES) else {ROCR: ""}


def _has_cuda_cards(host: Host) -> bool:
    """Return whether CUDA_VISIBLE_DEVICES chooses cards of NVIDIA, Iluvatar or MetaX here."""
    return toolkit.has_nvidia(host) or bool(host.find("/dev", r"iluvatar\d+|mxcd"))
