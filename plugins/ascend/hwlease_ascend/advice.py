"""The meanings of the status codes of DCMI, Huawei's management library, and advice on its failures.

The codes are defined in dcmi_interface_api.h, in the repository hicann/driver.
"""

from __future__ import annotations

STATUSES = {
    -8001: "bad argument",
    -8002: "not permitted",
    -8005: "internal error",
    -8006: "timed out",
    -8007: "bad id",
    -8008: "no such device",
    -8009: "ioctl failed",
    -8010: "sending failed",
    -8011: "receiving failed",
    -8012: "not ready",
    -8013: "not supported in containers",
    -8017: "upgrading",
    -8020: "the device is in use",
    -8255: "not supported",
}

_IN_USE_FIX = "if another container holds these chips, stop it or give this one other /dev/davinciN"
_PERMISSION_FIX = "check that this user may open /dev/davinci_manager, usually through the driver's group"


def fix_for(message: str) -> str:
    """Return advice for an error message of DCMI or npu-smi, both of which include the status code.

    Status -8020 means that the chips are in use (Ascend/cann-container-image#46). In a container, -8005
    usually also means that another container holds them (vllm-project/vllm-ascend#2698).
    """
    if "-8020" in message:
        return _IN_USE_FIX
    if "-8005" in message:
        return f"{_PERMISSION_FIX}; {_IN_USE_FIX}"
    return f"run `npu-smi info` by hand, and {_PERMISSION_FIX}"
