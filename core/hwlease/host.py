"""`Host`, through which a plugin reads files and runs tools, so that tests and recordings can fake them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from hwlease._base.environ import original_cpus, original_environ, overlay
from hwlease._base.messages import shortened
from hwlease._base.units import parse_cpu_list, parse_duration
from hwlease.errors import DriverError, UsageError

T = TypeVar("T")

PCI_DEVICES = "/sys/bus/pci/devices"


class ToolOutput(NamedTuple):
    """What a tool printed, and its exit status."""

    stdout: str
    stderr: str
    status: int

    @property
    def words(self) -> str:
        """The tool's stderr and stdout as one short line, for use in an error message."""
        printed = " ".join(f"{self.stderr} {self.stdout}".split())
        return shortened(printed, 400) or "it printed nothing"


class ToolTimeout(DriverError):
    """A vendor's tool did not answer in time."""


class Host:
    """The machine as one plugin reads it: files, tools and environment.

    Paths are absolute, such as `/dev/acme0`. If `HWLEASE_SYSROOT` is set, they are looked up in that folder.

    Args:
        environ: The variables that plugins read as `host.environ`, in place of `os.environ`. The default is
            the environment without the changes that hwlease itself has made to it.
    """

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self.environ: Mapping[str, str] = original_environ() if environ is None else environ
        self._root = self.environ.get("HWLEASE_SYSROOT", "").rstrip("/")
        self._memo: dict[Callable[[Host], Any], Any] = {}
        self._notes: list[str] = []
        self._warnings: list[str] = []
        self._on_progress: Callable[[], object] | None = None

    def path(self, path: str) -> str:
        """Return the real location of a host's path, with `HWLEASE_SYSROOT` in front, to pass to `open`."""
        return self._root + path

    def exists(self, path: str) -> bool:
        """Return whether a file or folder exists at `path`."""
        return os.access(self.path(path), os.F_OK)

    def read(self, path: str) -> str | None:
        """Return a file's text without surrounding white space and NULs, or None if it cannot be read."""
        try:
            with open(self.path(path), "rb", buffering=0) as file:
                return file.readall().decode(errors="replace").strip("\0 \t\r\n")
        except OSError:
            return None

    def listdir(self, path: str) -> list[str]:
        """Return the sorted names in a folder, or an empty list if the folder cannot be read."""
        try:
            return sorted(os.listdir(self.path(path)))
        except OSError:
            return []

    def find(self, folder: str, pattern: str) -> list[str]:
        """Return the sorted paths in `folder` whose whole names match the regular expression `pattern`."""
        return [f"{folder}/{name}" for name in filter(re.compile(pattern).fullmatch, self.listdir(folder))]

    def realpath(self, path: str) -> str:
        """Return `path` with its symbolic links followed. The result has no `HWLEASE_SYSROOT` in front."""
        resolved = os.path.realpath(self.path(path))
        return resolved.removeprefix(os.path.realpath(self._root)) if self._root else resolved

    def pci_devices(self, vendor: int) -> list[str]:
        """Return the PCI addresses of the devices whose vendor id is `vendor`, such as 0x10DE."""
        return [address for address, found in self.once(_pci_vendors).items() if found == f"{vendor:#06x}"]

    def allowed_cpus(self) -> tuple[int, ...]:
        """Return the ids of the CPUs that this process may use.

        If `HWLEASE_SYSROOT` describes another machine's CPUs, return all that are online there.
        """
        online = self.read("/sys/devices/system/cpu/online") if self._root else None
        if online:
            return parse_cpu_list(online)
        numbered = self.find("/sys/devices/system/cpu", r"cpu\d+") if self._root else []
        if numbered:
            online_paths = [path for path in numbered if self.read(f"{path}/online") != "0"]
            return tuple(sorted(int(path.rpartition("cpu")[2]) for path in online_paths))
        return original_cpus()

    def which(self, tool: str, folders: Iterable[str] = ()) -> str | None:
        """Return the real location of the program `tool` on PATH or else in `folders`, or None."""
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
        """Run a vendor's tool with `LC_ALL=C` and no input, and wait for it to exit.

        Args:
            argv: The tool's name, followed by its arguments.
            folders: Where to look for the tool if it is not on PATH, such as `["/opt/acme/bin"]`.
            env: Variables to set on top of `environ`. A value of None unsets a variable.
            timeout: The seconds after which the tool is killed. The default is 90% of HWLEASE_PROBE_TIMEOUT.
            check: Whether an exit status other than 0 is an error.

        Returns:
            The tool's stdout and stderr as text, and its exit status.

        Raises:
            DriverError: The tool is missing, cannot be started, times out, or fails while `check` is true.
        """
        from hwlease._base.subprocesses import run_tool

        tool, call = self.which(argv[0], folders), " ".join(argv)
        if tool is None:
            raise DriverError(f"{argv[0]} is not on PATH", f"add the folder that holds {argv[0]} to PATH")
        environ = overlay(self.environ, {"LC_ALL": "C", **(env or {})})
        # The tool must time out before the probe does, so that the error can name the tool.
        seconds = 0.9 * probe_timeout(self.environ) if timeout is None else timeout
        try:
            output = ToolOutput(*run_tool([tool, *argv[1:]], environ, seconds))
        except TimeoutError:
            fix = f"run `{call}` by hand: a tool that hangs usually means a stuck card or driver"
            raise ToolTimeout(f"`{call}` gave no answer in {seconds:g} s", fix) from None
        except OSError as error:
            fix = f"reinstall {argv[0]}; in a container, check that the runtime mounts the real one"
            raise DriverError(f"{tool} cannot be run: {error.strerror}", fix) from None
        self.report_progress()
        return checked(output, argv) if check else output

    def report_progress(self) -> None:
        """Report that the driver has answered a call, which restarts the probe's timeout.

        `run` does this itself. A plugin that makes many calls to a library should do it for each device.
        """
        if self._on_progress:
            self._on_progress()

    def once(self, compute: Callable[[Host], T]) -> T:
        """Call `compute(host)` the first time, and return the same result, such as an open library, later.

        Results are kept by function, so do not pass a new lambda each time. An exception is not kept.
        A result that is text or a list, tuple, set or dict is kept only until the devices are read again.
        """
        if compute not in self._memo:
            self._memo[compute] = compute(self)
        result: T = self._memo[compute]
        return result

    def _forget_readings(self) -> None:
        """Drop the results of `once` that are plain data, which may be outdated. Keep loaded libraries."""
        plain = (str, bytes, list, tuple, set, dict)
        self._memo = {compute: kept for compute, kept in self._memo.items() if not isinstance(kept, plain)}

    def note(self, text: str) -> None:
        """Add a line of text to what `hwlease doctor` shows for this backend. Repeats are dropped."""
        if text not in self._notes:
            self._notes.append(text)

    def warn(self, text: str) -> None:
        """Add a line as `note` does, and also show it to users who lease from this backend."""
        if text not in self._warnings:
            self._warnings.append(text)


def checked(output: ToolOutput, argv: Sequence[str]) -> ToolOutput:
    """Return `output`, or raise `DriverError` if the tool's exit status is not 0."""
    if output.status != 0:
        raise DriverError(f"`{' '.join(argv)}` exited with {output.status}: {output.words}")
    return output


def _pci_vendors(host: Host) -> dict[str, str | None]:
    return {address: host.read(f"{PCI_DEVICES}/{address}/vendor") for address in host.listdir(PCI_DEVICES)}


def probe_timeout(environ: Mapping[str, str]) -> float:
    """Return how long a probe may be silent, in seconds. Raise `UsageError` if the setting is malformed."""
    try:
        seconds = parse_duration(environ.get("HWLEASE_PROBE_TIMEOUT") or 30)
    except UsageError as error:
        raise UsageError(f"HWLEASE_PROBE_TIMEOUT: {error}") from None
    if seconds == 0:
        raise UsageError("HWLEASE_PROBE_TIMEOUT must be above 0; unset it for the default of 30 seconds")
    return seconds
