"""`hwlease completion`, which prints a shell's completion script."""
