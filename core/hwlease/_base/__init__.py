"""General code for processes, descriptors, units and messages. Nothing in this package deals with leases."""
