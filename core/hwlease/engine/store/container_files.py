"""Claims on the files that a container runtime binds from the host, such as a driver's library.

A container that has its own /dev/shm has its own store, but all containers see a lock on a bound file. So a
device's UUID, PCI address and memory group are claimed on these files too. Its index is not claimed, because
containers with one card each all call theirs card 0. Nor are CPUs, which the container runtime divides.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress

from hwlease._base.descriptors import CloseOnForkFd, explain_exhaustion
from hwlease._base.procfs import boot_id
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.ranges import WHOLE_RANGE, Ranges, size
from hwlease.framework.devices import stable_names
from hwlease.records import Device

MOST_FILES = 6
"""A lease keeps each file open, and all its descriptors must fit in one message to the job's supervisor."""


class ClaimsWithContainerFiles(Claims):
    """Claims that are made in the store and on the container files too.

    The files are opened when a device is first asked about, so a lease of CPUs alone keeps none open. A file
    that cannot be opened or locked is skipped. Claim names start with the store's path, so that two values of
    `HWLEASE_DIR` never block each other.

    A claim is set in the store first and on the files second, and it is ended in the reverse order. So a
    claim that shows on the files but not in this store belongs to another store.
    """

    def __init__(
        self, directories: Sequence[tuple[CloseOnForkFd, str]], paths: Sequence[str], store_path: str
    ) -> None:
        super().__init__(directories)
        self._unopened, self._prefix = paths, f"{store_path}|"
        self._files: list[Claims] = []

    @property
    def fds(self) -> list[int]:
        return [*(fd for file in self._files for fd in file.fds), *super().fds]

    def unclaimed(self, names: Sequence[str], within: Ranges) -> Ranges:
        return self._unclaimed_on_files(names, super().unclaimed(names, within))

    def units_in_other_containers(self, names: Sequence[str]) -> int:
        if self._unclaimed_on_files(names, WHOLE_RANGE) is WHOLE_RANGE:
            return 0
        # A claim that is on the files but not in this store is another container's. A lease of this store
        # would look like that if it began or ended between reading the files and reading the store. So the
        # files are read twice: above, and again after the store.
        unclaimed_here = super().unclaimed(names, WHOLE_RANGE)
        return size(unclaimed_here) - size(self._unclaimed_on_files(names, unclaimed_here))

    def set(self, names: Sequence[str], ranges: Ranges) -> None:
        super().set(names, ranges)
        if shared_names := _names_on_files(names):
            for file in self._open_files():
                # The lock service of a network file system may fail. The claims in the store still hold.
                with suppress(OSError):
                    file.set(shared_names, ranges)

    def withdraw(self) -> None:
        for file in self._files:
            with suppress(OSError):
                file.withdraw()
        super().withdraw()

    def close(self) -> None:
        for file in self._files:
            file.close()
        super().close()

    def _unclaimed_on_files(self, names: Iterable[str], within: Ranges) -> Ranges:
        if shared_names := _names_on_files(names):
            for file in self._open_files():
                with suppress(OSError):
                    within = file.unclaimed(shared_names, within)
        return within

    def _open_files(self) -> list[Claims]:
        paths, self._unopened = self._unopened, ()
        inodes = set()
        for path in paths:
            try:
                status = os.stat(path)
                # Through a second descriptor of the same file, a request would conflict with itself.
                if (status.st_dev, status.st_ino) not in inodes and len(self._files) < MOST_FILES:
                    inodes.add((status.st_dev, status.st_ino))
                    self._files.append(_open(path, status, self._prefix))
            except OSError as error:
                explain_exhaustion(error)
        return self._files


def describe_container_files(paths: Sequence[str], devices: Sequence[Device]) -> str:
    """Say what containers must share in order to see each other's leases of a backend's devices."""
    faults = {path: _why_unusable(path) for path in paths}
    usable = [path for path, fault in faults.items() if fault is None]
    if not all(map(stable_names, devices)):
        obstacle = "a device has no UUID or PCI address"
    elif usable:
        return f"to see each other's leases, containers need one store or the host's {' or '.join(usable)}"
    else:
        obstacle = "; ".join(f"cannot lock {path}: {fault}" for path, fault in faults.items())
    advice = "to see each other's leases, containers need one store, as with `docker run --ipc=host`"
    return f"{advice} ({obstacle})" if obstacle else advice


def _why_unusable(path: str) -> str | None:
    try:
        _open(path, os.stat(path), "").close()
    except OSError as error:
        return error.strerror
    return None


def _open(path: str, status: os.stat_result, prefix: str) -> Claims:
    # Opening a device node can start the device, and opening a FIFO wakes its writer.
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise OSError(0, "It is neither a regular file nor a directory")
    # The file may be a program. Opening it only for reading does not stop it from being run or upgraded.
    file = Claims([(CloseOnForkFd.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), prefix)])
    try:
        # A backup program may lock the whole file, which would look like a claim on every device. Detect that
        # by checking a name that hwlease never locks.
        if file.marker_is_locked("never claimed"):
            raise OSError(0, "Another program has locked it")
    except BaseException:
        file.close()
        raise
    return file


def _names_on_files(names: Iterable[str]) -> list[str]:
    """Return the claim names to use on the container files. Names of nested leases (`ID|...`) are dropped."""
    # Several hosts may share the file over a network, and have cards at the same PCI addresses. So the name
    # includes the host's boot id. A UUID is unique without it, and is left bare so that it still matches
    # under container runtimes that give each container its own boot id.
    return [
        name if name.startswith("uuid:") else f"{boot_id()}|{name}"
        for name in names
        if name.startswith(("pci:", "uuid:", "shares:", "exclusive:"))
    ]
