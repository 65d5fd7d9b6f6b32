"""The store: the locks and files that all users share. Only this package knows their format.

A *record* is a JSON file that describes a lease, a waiter or a batch. A *marker* is a one-byte lock which
shows that something, such as a lease, is still alive. Claims are counted in *units*: MiB of a device, or
CPUs. Each lease holder and waiter also keeps a FIFO open, so that waiters can sleep until the FIFO closes.
"""
