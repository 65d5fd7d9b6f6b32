"""`hwlease history`: reading the user's finished jobs, and adding them up."""
