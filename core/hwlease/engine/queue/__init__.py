"""Acquiring a lease: trying for a grant, and waiting in the queue when that fails."""
