"""Leases and jobs. Code outside the engine imports only `engine.pool`."""
