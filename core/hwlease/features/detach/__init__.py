"""The commands for detached jobs: `logs`, `wait`, `show` and `reserve`."""
