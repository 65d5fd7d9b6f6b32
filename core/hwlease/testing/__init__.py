"""The testing kit for plugin authors: a fake host, a conformance suite, and replay of recorded hosts."""

from hwlease.testing.conformance import Conformance
from hwlease.testing.fake_host import FakeHost
from hwlease.testing.replay_host import replay

__all__ = ["Conformance", "FakeHost", "replay"]
