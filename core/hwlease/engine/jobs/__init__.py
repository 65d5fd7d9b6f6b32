"""Running a job under two supervisors, the launcher and the keeper, and reporting how it ended.

The launcher is the keeper's parent, and the keeper is the job's parent. Both hold the lease, and both adopt
orphans. If either is killed, the other ends the job before it lets go of the lease.
"""
