"""`hwlease batch`: running many jobs, each under its own lease, and recording their results."""
