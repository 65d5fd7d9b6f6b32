"""The command line: `main`, the flags and tables that commands share, and the engine's own commands."""
