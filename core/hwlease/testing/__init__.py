"""For plugin authors: a fake host, the checks that every plugin should pass, and replay of recordings."""

from hwlease.testing.conformance import Conformance
from hwlease.testing.fake_host import FakeHost
from hwlease.testing.replay_host import replay

__all__ = ["Conformance", "FakeHost", "replay"]
