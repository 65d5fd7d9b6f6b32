"""`hwlease doctor`: what each plugin found on this host, and recording what they read for a bug report."""
