"""Running a vendor's command-line tool, where any call may fail in an older release or in a container."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from hwlease.errors import DriverError
from hwlease.host import Host
from hwlease.toolkit.sources import Missing

T = TypeVar("T")

_COLOURS = re.compile(r"\x1b\[[\d;]*m")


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

    def ask(self, parse: Callable[[str], T], *arguments: str, timeout: float | None = None) -> T | None:
        """Run the tool and parse its stdout.

        Args:
            parse: A function that takes the stdout, without colour codes. It may raise `DriverError`, whose
                message should continue a sentence about the call, such as "is cut off".
            *arguments: The tool's arguments.
            timeout: How many seconds to wait, as in `Host.run`.

        Returns:
            The result of `parse`. None if the tool exits with an error, the result is empty, or `parse`
                raises `DriverError`. The reason is then added to `refusals`.

        Raises:
            DriverError: The tool hangs or cannot be run.
        """
        argv = [self.name, *arguments]
        output = self._host.run(argv, folders=self._folders, env=self._env, timeout=timeout, check=False)
        output = output._replace(
            stdout=_COLOURS.sub("", output.stdout), stderr=_COLOURS.sub("", output.stderr)
        )
        self.said = f"{output.stderr}\n{output.stdout}"
        try:
            if output.status == 0 and (answer := parse(output.stdout)):
                return answer
            reason = f"exited with {output.status}" if output.status else "lists nothing"
        except DriverError as error:
            reason = str(error)
        self.refusals.append(f"`{' '.join(argv)}` {reason}: {output.words}")
        return None

    def failure(self, fix: str | None = None) -> DriverError:
        """Return the error to raise when no call gave an answer. Call it only after `ask` has returned None.

        Args:
            fix: Advice for the user, in place of the advice that the constructor was given.

        Returns:
            An error whose message is the first of `refusals`.
        """
        return DriverError(self.refusals[0], fix or self._fix)
