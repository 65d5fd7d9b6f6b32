"""The commands' output for a terminal. Importing rich is slow, so commands import these only when needed."""
