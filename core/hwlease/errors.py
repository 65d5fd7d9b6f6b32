"""The errors that hwlease raises on purpose. Each message gives the cause and what to do about it."""

from __future__ import annotations


class Error(Exception):
    """The base class of hwlease's errors. The command line prints the message and exits with `exit_code`."""

    exit_code = 125


class UsageError(Error, ValueError):
    """An argument or an environment variable is malformed."""

    exit_code = 2


class Unsatisfiable(Error):
    """This host can never grant the request, so waiting would not help."""

    exit_code = 69


class Timeout(Error, TimeoutError):
    """The request was not granted, or the job did not end, in the time allowed."""

    exit_code = 75


class CommandError(Error):
    """The job's command cannot be run. As in a shell, `exit_code` is 127 if it is not found, else 126."""

    def __init__(self, message: str, exit_code: int = 126) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class DriverError(Error):
    """A vendor's driver or tool failed. A plugin raises this to fail its own backend.

    Args:
        message: What went wrong, quoting the driver where possible.
        fix: What the user can do about it. `hwlease doctor` shows it.
    """

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.fix = fix


class Shortage(Error):
    """This user or process has run out of processes or file descriptors. Trying again later can succeed."""
