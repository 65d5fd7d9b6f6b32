"""PCI addresses, which tools print in several forms."""

from __future__ import annotations

import re

_PCI = re.compile(r"(?<![\w:])(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])(?!\w)", re.I)


def pci_address(text: str | None) -> str | None:
    """Return the first PCI address in the text as sysfs spells it, or None if there is none.

    For example, `00000000:3B:00.0` gives `0000:3b:00.0`.
    """
    found = _PCI.search(text or "")
    if not found:
        return None
    domain, bus, device, function = found.groups("0")
    return f"{int(domain, 16):04x}:{bus}:{device}.{function}".lower()
