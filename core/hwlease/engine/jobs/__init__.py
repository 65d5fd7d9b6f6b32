"""Running a job under two supervisors, the launcher and the keeper, and reporting how it ended.

The launcher is the keeper's parent, and the keeper is the job's parent. Both hold the lease, and both adopt
orphans. If either is killed, the other ends the job before it releases the lease.

A job's *owner* is the program that started it with `Lease.spawn`. A job of `hwlease run` has no owner.
"""
