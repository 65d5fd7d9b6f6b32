"""`hwlease doctor --record`: saving what the plugins read on a host, for a bug report."""
