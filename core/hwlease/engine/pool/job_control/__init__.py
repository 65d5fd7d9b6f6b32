"""Finding jobs by id or name, and acting on them from another process.

This is the engine's side of `stop`, `wait`, `show`, `reserve`, `--after` and `--in`.
"""
