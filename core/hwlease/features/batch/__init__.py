"""Many jobs, each under a lease of its own: what to run, the record of what ran, and the loop between."""
