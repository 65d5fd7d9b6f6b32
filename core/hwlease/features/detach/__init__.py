"""The commands for jobs that you walk away from: `logs`, `wait`, `show` and `reserve`."""
