"""`hwlease.Executor`, which runs Python functions in supervised processes, each under a lease.

A *worker* is a process that runs tasks. Start reading with `executor.py` for the program's side, and with
`serving.py` for the worker's side. Every worker imports this file, so it imports nothing.
"""
