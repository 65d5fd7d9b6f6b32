"""Checking and applying `--model` and `--min-memory`, which choose devices by their kind."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease._base.typed_text import cleaned
from hwlease._base.units import Share
from hwlease.errors import UsageError
from hwlease.records import Device

_LONGEST_MODEL = 200
_LEAST_PERCENT_OF_SIZE = 93
"""A device meets `--min-memory` if it reports at least this percentage of the size.

Drivers and ECC keep some memory for themselves, so a card that is sold as 24 GB may report 22.5 GiB.
"""


def parse_model(model: object) -> str:
    """Check the value of `--model`, and return it in normal form. Raises `UsageError`."""
    if isinstance(model, str) and 0 < len(text := cleaned(model)) <= _LONGEST_MODEL:
        return text
    raise UsageError(
        f"{model!r:.80} is not a model; write text that is part of a name in `hwlease ls`, such as `a100`"
    )


def parse_min_memory(size: object) -> str:
    """Check the value of `--min-memory`, and return it in normal form. Raises `UsageError`."""
    problem = UsageError(
        f"{size!r:.80} is not the size of a device's memory; write a number and a unit, such as `40G`"
    )
    try:
        text = Share(str(size)).text
    except UsageError:
        raise problem from None
    if text.endswith("%"):
        raise problem
    return text


def of_model(model: str, devices: Sequence[Device]) -> list[Device]:
    """Return the devices whose name contains `model`, in any letter case.

    If there are none, spaces and punctuation are ignored, so that `rtx4090` finds a `GeForce RTX 4090`.
    """
    if exact := [device for device in devices if model.casefold() in cleaned(device.name).casefold()]:
        return exact
    wanted = _letters_and_digits(model)
    return [device for device in devices if wanted and wanted in _letters_and_digits(device.name)]


def _letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]", "", cleaned(text).casefold())


def has_memory(device: Device, min_memory: str) -> bool:
    """Return whether a device is sold with at least this much memory. A device of unknown size never is."""
    return 100 * (device.memory_total_mib or 0) >= _LEAST_PERCENT_OF_SIZE * Share(min_memory).mib_of(0)
