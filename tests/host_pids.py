"""A mark for the tests that cannot run in a container, where hwlease doubts the pids that a driver lists."""

import pytest

from hwlease._base.procfs import sees_host_pids

needs_host_pids = pytest.mark.skipif(not sees_host_pids(), reason="needs the host's PID namespace")
