"""Runs hwlease's plugin conformance suite on the watch plugin."""

from hwlease.testing import Conformance


class TestWatch(Conformance):
    plugin = "hwlease_watch"

    def populate(self, host):
        """The plugin needs nothing of a host."""
