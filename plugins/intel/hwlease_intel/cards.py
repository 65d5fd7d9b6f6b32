"""The description of a card, as sysfs or xpu-smi gives it, and the model that its PCI device id means.

A tile is one of a card's compute chips. Most cards have one tile, and some of the Max series have two.
"""

from __future__ import annotations

from typing import NamedTuple

from hwlease_intel import INTEGRATED_SLOT

# sysfs gives no model names, so they are looked up here by PCI device id. The ids come from
# intel/compute-runtime, shared/source/dll/devices/devices_base.inl.
_MODELS = {
    "Arc A310": (0x56A6,),
    "Arc A380": (0x56A5,),
    "Arc A580": (0x56A2,),
    "Arc A750": (0x56A1,),
    "Arc A770": (0x56A0,),
    "Arc B570": (0xE20C,),
    "Arc B580": (0xE209, 0xE20B),
    "Arc Pro A40/A50": (0x56B1,),
    "Arc Pro A60": (0x56B3,),
    "Arc Pro B50": (0xE212,),
    "Arc Pro B60": (0xE211,),
    "Arc Pro B65": (0xE222,),
    "Arc Pro B70": (0xE223,),
    "Data Center GPU Flex 140": (0x56C1,),
    "Data Center GPU Flex 170": (0x56C0, 0x56C2),
    "Data Center GPU Max 1100": (0x0BD9, 0x0BDA, 0x0BDB, 0x0B6E),
    "Data Center GPU Max 1350": (0x0BD7, 0x0BD8),
    "Data Center GPU Max 1450": (0x0B69,),
    "Data Center GPU Max 1550": (0x0BD4, 0x0BD5, 0x0BD6),
}


class Card(NamedTuple):
    """A GPU or one of its virtual functions, as far as sysfs and xpu-smi describe it."""

    pci: str
    number: int | None = None
    """The card's id in xpu-smi."""
    device_id: int | None = None
    """The card's PCI device id, such as 0x56A0."""
    name: str | None = None
    uuid: str | None = None
    driver: str | None = None
    driver_version: str | None = None
    files: tuple[str, ...] | None = None
    tiles: int | None = None
    has_hwmon: bool | None = None
    is_virtual: bool | None = None
    has_virtual_functions: bool | None = None
    fault: str | None = None
    """Why the runtime cannot start the card."""
    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    utilization: int | None = None
    power_w: float | None = None
    temperature_c: float | None = None

    def completed_by(self, other: Card) -> Card:
        """Return a copy of this card in which each field that is None has the value from `other`."""
        return other._replace(
            **{field: value for field, value in self._asdict().items() if value is not None}
        )

    @property
    def is_integrated(self) -> bool:
        """Whether the GPU is inside the CPU. The name cannot tell, as some integrated GPUs are called Arc."""
        # An integrated GPU is always at 0000:00:02, but a virtual machine may put a discrete card at that
        # address. Only a discrete card has a hwmon folder or is listed in `_MODELS`.
        return self.pci.startswith(INTEGRATED_SLOT) and not self.has_hwmon and self._known_model is None

    @property
    def model(self) -> str:
        """The tool's name for the card, or else one that its device id gives."""
        kind = "integrated GPU" if self.is_integrated else "GPU"
        unknown = f"{kind} [{self.device_id:#06x}]" if self.device_id else kind
        return self.name or f"Intel {self._known_model or unknown}"

    @property
    def is_max(self) -> bool:
        """Whether the card is of the Max series, the only one with models of two tiles."""
        return "GPU Max" in (self._known_model or self.model)

    @property
    def tile_count(self) -> int | None:
        """The number of tiles, or None if no source gives it and the model does not settle it."""
        if self.tiles:
            return self.tiles
        model = self._known_model or self.model
        if not self.is_max or "Max 1100" in model:
            return 1
        # A virtual function may have been given one tile of its card, or both.
        return 2 if "Max 1550" in model and not self.is_virtual else None

    @property
    def _known_model(self) -> str | None:
        return next((model for model, ids in _MODELS.items() if self.device_id in ids), None)
