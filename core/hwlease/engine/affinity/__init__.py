"""Keeping a process, with its threads and its thread pools, on its own CPUs."""
