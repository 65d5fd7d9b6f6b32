"""`hwlease.Executor`, which runs Python functions in supervised processes, each under a lease.

Start with `executor.py` for the program's side, and with `serving.py` for the side of a worker, which is a
process that runs tasks. Every worker imports this file, so it imports nothing.
"""
