"""`hwlease batch`: running many jobs, each under its own lease, and recording their results.

`command` joins the parts. A `Plan` turns a `BatchFile` or a `Grid` into tasks, and `EarlierResults` drops
the tasks that `--resume` skips. The `Scheduler` runs the rest: `NextLease` waits for each lease, `Steering`
keeps the lease off faulty devices, and `RunningJobs` starts the job. A `ResultsFolder` records the results,
and a `Display` shows the `Progress`.
"""
