"""Print this node's healthy, visible devices as JSON for `ray start --resources`."""

from __future__ import annotations

import argparse
import json

from hwlease._base.messages import say
from hwlease.engine.pool import discover
from hwlease.framework.inventory import FAULTY
from hwlease.integrations.ray import node_resources

EXAMPLE = 'ray start --head --resources="$(hwlease ray-resources)"'


def configure(parser: argparse.ArgumentParser) -> None:
    """Add nothing, since this command has no options."""


def execute(args: argparse.Namespace) -> int:
    inventory = discover()
    for backend in inventory.backends:
        if backend.status in FAULTY:
            problem = f"the {backend.name} backend gave no devices ({backend.status})"
            say(f"warning: {problem}; see `hwlease doctor`")
    print(json.dumps(node_resources(inventory)))
    return 0
