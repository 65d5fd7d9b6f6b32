"""The messages between a job's owner, its launcher and its keeper.

Commands go down, from the owner to the launcher to the keeper, and events go up. The owner is the program
that called `Lease.spawn`. Under `hwlease run` there is no owner, since that process is the launcher itself.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import attrs

from hwlease._base.channel import Channel
from hwlease.engine.jobs.report import Report
from hwlease.engine.jobs.spec import JobSpec
from hwlease.errors import CommandError, Shortage

NEVER_STARTED = "the job's launcher was killed, or could not be started"
"""What the owner reports if its connection closes before any event has come."""


class Run(NamedTuple):
    """Start a job. Its descriptors come with this message, as `job_fds` describes."""

    spec: JobSpec
    has_owner: bool


class Stop(NamedTuple):
    """Stop the job. It gets `grace_s` between SIGTERM and SIGKILL, or its own grace if that is None."""

    grace_s: float | None = None
    reached_group: int | None = None
    """A process group whose members have all had SIGTERM already."""
    reason: str | None = None
    ends_lease: bool = False
    """Whether the owner is releasing the lease. It then gets `Gone` if a watcher delays the report."""


class Relay(NamedTuple):
    """Send a signal to the job's first process."""

    signal: int
    reached_group: int | None = None
    """A process group whose members have all had this signal already."""


class Published:
    """The launcher has published the report, so the keeper need not."""


class Started(NamedTuple):
    """The job's first process is running the user's program."""

    pid: int


class Stopping:
    """The job's processes are about to be ended. `announce_stop` sends this to an owner too."""


class Ended(NamedTuple):
    """Every process of the job is gone."""

    short_report: Report
    """The report without its command, which the receiver knows already.

    A command can have megabytes. It would fill the socket, and the sender would then block for as long as
    the receiver is suspended or busy.
    """
    history_problem: str | None

    @classmethod
    def of(cls, report: Report, history_problem: str | None = None) -> "Ended":
        return cls(attrs.evolve(report, command=()), history_problem)

    def report(self, command: tuple[str, ...]) -> Report:
        return attrs.evolve(self.short_report, command=command)


class Gone(NamedTuple):
    """The job's processes are gone, so its lease may be released. `Ended` follows after the watchers."""

    ended: Ended
    """How the job has ended. Its report lacks the energy and the watchers' summaries."""


class Failed(NamedTuple):
    """The job could not be started."""

    error: CommandError | Shortage


class Idle:
    """The launcher can take a job."""


Command = Run | Stop | Relay | Published
Event = Started | Stopping | Gone | Ended | Failed | Idle | Shortage

Sent = TypeVar("Sent")
Received = TypeVar("Received")


class Connection(Generic[Sent, Received]):
    """A `Channel` whose messages have types."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    @property
    def fd(self) -> int:
        return self._channel.fd

    @property
    def closed(self) -> bool:
        return self._channel.closed

    def send(self, message: Sent, fds: Sequence[int] = ()) -> bool:
        """Send a message, and return False if the other end is gone."""
        return self._channel.send(message, fds)

    def receive(self) -> Received:
        """Wait for the next message. Raises EOFError once the other end is gone."""
        message: Received = self._channel.receive()
        return message

    def peek(self) -> Received:
        """Like `receive`, but return the same message at each call until `discard()`."""
        message: Received = self._channel.peek()
        return message

    def discard(self) -> None:
        self._channel.discard()

    def receive_with_fds(self) -> tuple[Received, list[int]]:
        return self._channel.receive_with_fds()

    def close(self) -> None:
        self._channel.close()


Downward = Connection[Command, Event]
"""The owner's connection to the launcher, or the launcher's to the keeper."""
Upward = Connection[Event, Command]
"""The keeper's connection to the launcher, or a supervisor's to the owner."""
