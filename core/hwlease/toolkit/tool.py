"""Running a vendor's command-line tool, where any call may fail in an older release or in a container."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from hwlease.errors import DriverError
from hwlease.host import Host, ToolOutput, probe_timeout
from hwlease.toolkit.faults import errors_in
from hwlease.toolkit.sources import Missing

T = TypeVar("T")

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
# This matches the messages with which a tool rejects a call that will never work for this release, model or
# container. "Error parameter" and "cannot be executed" come from Huawei's npu-smi (hicann/driver, under
# npucli).
_REJECTION = re.compile(
    r"(invalid|unknown|unrecogni[sz]ed|illegal) (option|argument|parameter|command|flag)|error parameter"
    r"|(^|[.!] )usage:|--help|unsupported|not support|cannot be executed",
    re.I,
)
_USAGE_STATUS = 2


class Tool:
    """A vendor's command-line tool, which remembers why its calls gave no answer.

    Args:
        host: The host that the hook was given.
        names: The names that the tool may have. The first that is installed is used.
        folders: Where to look for the tool if it is not on PATH.
        env: Changes to the tool's environment. A value of None unsets a variable.
        fix: Advice for the user, which goes with the tool's errors.

    Raises:
        Missing: The tool is not installed under any of its names.
    """

    def __init__(
        self,
        host: Host,
        names: Sequence[str],
        folders: Iterable[str] = (),
        *,
        env: Mapping[str, str | None] | None = None,
        fix: str | None = None,
    ) -> None:
        self._host, self._folders, self._env, self._fix = host, list(folders), env, fix
        self.name = next((name for name in names if host.which(name, self._folders)), "")
        """The name that was found."""
        if not self.name:
            raise Missing(f"{names[0]} is not installed", fix)
        self.said = ""
        """The latest call's stderr and then its stdout, whatever its status."""
        self.refusals: list[str] = []
        """One message for each call that gave no answer, with the reason and what the tool printed."""
        self.fault: str | None = None
        """Why the latest call failed.

        It is None if the tool answered, had nothing to list, or does not offer that call in this release.
        """

    def ask(self, parse: Callable[[str], T], *arguments: str, timeout: float | None = None) -> T | None:
        """Run the tool and parse its stdout.

        Args:
            parse: A function that takes the stdout, without colour codes. It may raise `DriverError`, whose
                message should continue a sentence about the call, such as "is cut off".
            *arguments: The tool's arguments.
            timeout: How many seconds to wait for the tool. It can only shorten the wait of `Host.run`.

        Returns:
            The result of `parse`. None if the tool exits with an error, the result is empty, or `parse`
                raises `DriverError`. The reason is then added to `refusals`.

        Raises:
            DriverError: The tool hangs or cannot be run.
        """
        argv = [self.name, *arguments]
        if timeout is not None and timeout > 0.9 * probe_timeout(self._host.environ):
            timeout = None
        output = self._host.run(argv, folders=self._folders, env=self._env, timeout=timeout, check=False)
        output = output._replace(
            stdout=_COLOURS.sub("", output.stdout), stderr=_COLOURS.sub("", output.stderr)
        )
        self.said, self.fault = f"{output.stderr}\n{output.stdout}", None
        try:
            if output.status == 0 and (answer := parse(output.stdout)):
                return answer
            reason = f"exited with {output.status}" if output.status else "lists nothing"
            # Status 0 does not prove success: hy-smi prints errors and still exits with 0
            # (gpustack/gpustack#1508).
            failed = output.status != 0 or not output.stdout.strip() or bool(errors_in(output.stdout))
        except DriverError as error:
            reason, failed = str(error), True
        self.refusals.append(f"`{' '.join(argv)}` {reason}: {output.words}")
        if failed and not _is_rejection(output):
            self.fault = self.refusals[-1]
        return None

    def require(self, parse: Callable[[str], T], *arguments: str, timeout: float | None = None) -> T | None:
        """Do what `ask` does, but raise `DriverError` if the call has a `fault`.

        Use this where a reading would be wrong without the answer, as for a device's `visible_id`.
        """
        answer = self.ask(parse, *arguments, timeout=timeout)
        if self.fault:
            raise DriverError(self.fault, f"run `{' '.join((self.name, *arguments))}` by hand")
        return answer

    def ask_twice(self, parse: Callable[[str], T], *arguments: str) -> T | None:
        """Do what `ask` does, and repeat the call once if it has a `fault`.

        Use this for a fact that a brief failure of the tool should not remove from a reading, but that is not
        worth an error. An example is the UUID of a device that can be leased by its PCI address.
        """
        answer = self.ask(parse, *arguments)
        return self.ask(parse, *arguments) if self.fault else answer

    def failure(self, fix: str | None = None) -> DriverError:
        """Return the error to raise when no call gave an answer. Call it only after `ask` has returned None.

        Args:
            fix: Advice for the user, in place of the advice that the constructor was given.

        Returns:
            An error whose message is the first of `refusals`.
        """
        return DriverError(self.refusals[0], fix or self._fix)


def _is_rejection(output: ToolOutput) -> bool:
    """Return whether the tool does not offer the call, as opposed to having failed at it."""
    if not (output.stdout + output.stderr).strip():
        return output.status == _USAGE_STATUS
    return _REJECTION.search(output.words) is not None
