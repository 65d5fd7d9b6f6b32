"""Plumbing that any program could use: processes, descriptors, units and messages. It knows no lease."""
