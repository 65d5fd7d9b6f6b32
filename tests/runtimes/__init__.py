"""Test plugins for accelerators whose runtimes accept only certain sets. They describe no real machine."""
