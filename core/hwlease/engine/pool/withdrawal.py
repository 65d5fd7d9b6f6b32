"""Finding out whether the site has taken a lease's device out of use, as `hwlease lab drain` does."""

from __future__ import annotations

from hwlease.engine.pool.lease import Lease
from hwlease.engine.readings.site_devices import adjust_devices


class WithdrawalCheck:
    """Notices when the site's hooks change their answer about a lease's devices. No driver is asked."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        # The hooks have already adjusted the lease's inventory, and one such as `devices[1:]` changes it
        # again. So their later answers are compared with this answer, and not with the inventory.
        self._first_states = self._states()

    def has_withdrawn_device(self) -> bool:
        return self._states() != self._first_states

    def _states(self) -> list[str | None]:
        inventory = adjust_devices(self._lease._hardware.plugins, self._lease._inventory)
        states = {device.key: device.state for device in inventory.devices}
        return [states.get(device.key) for device in self._lease.devices]
