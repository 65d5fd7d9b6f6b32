"""The entry point of `python -m hwlease`."""

from hwlease.cli.main import main

main()
