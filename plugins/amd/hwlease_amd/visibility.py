"""The variables that show a job AMD's GPUs, or that hide those GPUs from a job on another maker's cards."""

from __future__ import annotations

from collections.abc import Sequence

from hwlease import Device, Host, toolkit
from hwlease_amd import HYGON_FILES, NODES

ROCR, _, CUDA = toolkit.HIP_MASKS


def showing(host: Host, devices: Sequence[Device]) -> dict[str, str | None]:
    """Return the variables that show a job exactly these GPUs."""
    variables = {ROCR: None, **toolkit.hip_variables(host, devices)}
    if CUDA in variables:
        # Ray gives each worker its own HIP_VISIBLE_DEVICES, and then fails if CUDA_VISIBLE_DEVICES is set and
        # differs from it. So unset CUDA_VISIBLE_DEVICES, unless it must be empty to hide another maker's
        # cards.
        variables[CUDA] = "" if _has_cuda_cards(host) else None
    return variables


def hiding(host: Host) -> dict[str, str | None]:
    """Return the variables for a job that has none of AMD's GPUs."""
    if any(map(host.exists, HYGON_FILES)) or host.which("hy-smi"):
        # Hygon's runtime reads the same variables as AMD's. Set none, or a job on Hygon's cards would see no
        # card.
        return {}
    if not _has_cuda_cards(host):
        return toolkit.hip_variables(host, [])
    from hwlease_amd import topology

    # The job may run on another maker's cards, through CUDA_VISIBLE_DEVICES. vLLM fails if
    # HIP_VISIBLE_DEVICES differs from that variable, so AMD's GPUs are hidden with ROCR_VISIBLE_DEVICES
    # alone. Some releases of Ray fail on any ROCR_VISIBLE_DEVICES, so nothing is set if AMD's only GPU is
    # inside the CPU: hiding that GPU is not worth a failed job.
    has_no_card = all(topology.is_integrated(host, node) for node in topology.gpu_nodes(host))
    return {} if has_no_card and host.listdir(NODES) else {ROCR: ""}


def _has_cuda_cards(host: Host) -> bool:
    """Return whether CUDA_VISIBLE_DEVICES chooses cards of NVIDIA, Iluvatar or MetaX here."""
    return toolkit.has_nvidia(host) or bool(host.find("/dev", r"iluvatar\d+|mxcd"))
