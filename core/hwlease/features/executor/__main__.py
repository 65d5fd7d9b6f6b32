"""The program that a worker runs. Its one argument only names the task for `hwlease status` and `ps`."""

import sys

from hwlease.features.executor.serving import serve

if __name__ == "__main__":
    sys.exit(serve())
