"""`hwlease batch`: running many jobs, each under its own lease, and recording their results.

`command` joins the parts. A `Plan` turns a `BatchFile` or a `Grid` into tasks, and `EarlierResults` drops
those that `--resume` skips. The `Scheduler` runs the rest: `Steering` keeps them off faulty devices, a
`ResultsFolder` records them, and a `Display` shows their `Progress`.
"""
