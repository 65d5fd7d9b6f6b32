"""Turning energy counters and power samples into joules."""
