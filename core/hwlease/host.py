"""Files under a replaceable root, and tools with a deadline."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from hwlease._base.environ import (
    original_cpus,
    original_environ,
    overlay,
)
from hwlease._base.messages import shortened
from hwlease._base.units import parse_cpu_list, parse_duration
from hwlease.errors import DriverError, UsageError

T = TypeVar("T")

PCI_DEVICES = "/sys/bus/pci/devices"


class ToolOutput(NamedTuple):
    stdout: str
    stderr: str
    status: int

    @property
    def words(self) -> str:
        """What the tool said, on one line of bounded length, for an error message."""
        said = " ".join(f"{self.stderr} {self.stdout}".split())
        return shortened(said, 400) or "it printed nothing"


class ToolTimeout(DriverError):
    """A vendor's tool did not answer in time."""


class Host:
    """The machine as one plugin sees it. Paths are absolute, and are taken under `HWLEASE_SYSROOT`."""

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self.environ: Mapping[str, str] = original_environ() if environ is None else environ
        self._root = self.environ.get("HWLEASE_SYSROOT", "").rstrip("/")
        self._memo: dict[Callable[[Host], Any], Any] = {}
        self._notes: list[str] = []
        self._warnings: list[str] = []

    def path(self, path: str) -> str:
        """Where a path of the host really is."""
        return self._root + path

    def exists(self, path: str) -> bool:
        return os.access(self.path(path), os.F_OK)

    def read(self, path: str) -> str | None:
        """A text file without the white space and NULs around it, or None if it cannot be read."""
        try:
            with open(self.path(path), "rb", buffering=0) as file:
                return file.readall().decode(errors="replace").strip("\0 \t\r\n")
        except OSError:
            return None

    def listdir(self, path: str) -> list[str]:
        """The sorted names in a folder; none if it cannot be listed."""
        try:
            return sorted(os.listdir(self.path(path)))
        except OSError:
            return []

    def find(self, folder: str, pattern: str) -> list[str]:
        """The paths in a folder whose whole names match a regular expression."""
        return [f"{folder}/{name}" for name in self.listdir(folder) if re.fullmatch(pattern, name)]

    def realpath(self, path: str) -> str:
        """A path of the host with its links followed."""
        resolved = os.path.realpath(self.path(path))
        return resolved.removeprefix(os.path.realpath(self._root)) if self._root else resolved

    def pci_devices(self, vendor: int) -> list[str]:
        """The PCI addresses of one maker's devices."""
        return [address for address, maker in self.once(_pci_vendors).items() if maker == f"{vendor:#06x}"]

    def allowed_cpus(self) -> tuple[int, ...]:
        """The CPUs that this process may use; under a root with CPU files, all that are online there."""
        online = self.read("/sys/devices/system/cpu/online") if self._root else None
        if online:
            return parse_cpu_list(online)
        numbered = self.find("/sys/devices/system/cpu", r"cpu\d+") if self._root else []
        if numbered:
            up = [path for path in numbered if self.read(f"{path}/online") != "0"]
            return tuple(sorted(int(path.rpartition("cpu")[2]) for path in up))
        return original_cpus()

    def which(self, tool: str, folders: Iterable[str] = ()) -> str | None:
        """The real path of a tool on PATH, or else in one of the vendor's usual folders."""
        on_path = [folder for folder in self.environ.get("PATH", os.defpath).split(os.pathsep) if folder]
        for folder in (*on_path, *map(self.path, folders)):
            if os.access(candidate := f"{folder}/{tool}", os.X_OK) and os.path.isfile(candidate):
                return candidate
        return None

    def run(
        self,
        argv: Sequence[str],
        *,
        folders: Iterable[str] = (),
        env: Mapping[str, str | None] | None = None,
        timeout: float | None = None,
        check: bool = True,
    ) -> ToolOutput:
        """Run a tool, with `env` laid over the environment (None unsets a variable).

        Raises `DriverError` if it is missing or hangs, and with `check` if it exits non-zero.
        """
        from hwlease._base.subprocesses import run_tool

        tool, call = self.which(argv[0], folders), " ".join(argv)
        if tool is None:
            raise DriverError(f"{argv[0]} is not on PATH", f"add the folder that holds {argv[0]} to PATH")
        environ = overlay(self.environ, {"LC_ALL": "C", **(env or {})})
        # A little short of the probe's own deadline, so that the error can name the tool.
        seconds = 0.9 * probe_timeout(self.environ) if timeout is None else timeout
        try:
            output = ToolOutput(*run_tool([tool, *argv[1:]], environ, seconds))
        except TimeoutError:
            fix = f"run `{call}` by hand: a tool that hangs usually means a stuck card or driver"
            raise ToolTimeout(f"`{call}` gave no answer in {seconds:g} s", fix) from None
        except OSError as error:
            fix = f"reinstall {argv[0]}; in a container, check that the runtime mounts the real one"
            raise DriverError(f"{tool} cannot be run: {error.strerror}", fix) from None
        return checked(output, argv) if check else output

    def once(self, compute: Callable[[Host], T]) -> T:
        """`compute(host)`, remembered for the life of this view: an open library, say."""
        if compute not in self._memo:
            self._memo[compute] = compute(self)
        result: T = self._memo[compute]
        return result

    def note(self, text: str) -> None:
        """Leave a remark for `hwlease doctor`."""
        if text not in self._notes:
            self._notes.append(text)

    def warn(self, text: str) -> None:
        """Leave a warning for `hwlease doctor`, and for whoever leases from this backend."""
        if text not in self._warnings:
            self._warnings.append(text)


def checked(output: ToolOutput, argv: Sequence[str]) -> ToolOutput:
    if output.status != 0:
        raise DriverError(f"`{' '.join(argv)}` exited with {output.status}: {output.words}")
    return output


def _pci_vendors(host: Host) -> dict[str, str | None]:
    return {address: host.read(f"{PCI_DEVICES}/{address}/vendor") for address in host.listdir(PCI_DEVICES)}


def probe_timeout(environ: Mapping[str, str]) -> float:
    try:
        seconds = parse_duration(environ.get("HWLEASE_PROBE_TIMEOUT") or 30)
    except UsageError as error:
        raise UsageError(f"HWLEASE_PROBE_TIMEOUT: {error}") from None
    if seconds == 0:
        raise UsageError("HWLEASE_PROBE_TIMEOUT must be above 0; unset it for the default of 30 seconds")
    return seconds
