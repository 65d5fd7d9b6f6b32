"""Acquiring a lease: trying for a grant, and waiting in the queue when that fails.

A request's *candidates* are the devices and CPUs that it could ever get, and its *demand* is how many of
those it needs. *Outside* use is use of a device by a process that has no lease. An *outage* is a time during
which a driver fails.
"""
