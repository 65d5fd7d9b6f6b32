"""A fake host with two sockets, whose vendors' devices and links a test describes."""

from acme import card, install_plugin
from engine.placement.layouts import make_cpus, write_sysfs

PLUGIN = """
import hwlease
from hwlease import toolkit

@hwlease.hookimpl
def hwlease_detect():
    return hwlease.Detection(priority={priority}, evidence="a test")

@hwlease.hookimpl
def hwlease_enumerate():
    return [hwlease.Device(**card) for card in {cards!r}]

@hwlease.hookimpl
def hwlease_links():
    return [hwlease.Link(a=a, b=b, kind="fabric", lanes=lanes) for a, b, lanes in {links!r}]

@hwlease.hookimpl
def hwlease_visible_env(devices):
    return {{{variable!r}: ",".join(device.visible_id for device in devices)}}

@hwlease.hookimpl
def hwlease_mask(host, devices):
    return toolkit.pick(devices, host.environ[{variable!r}]) if {variable!r} in host.environ else None
"""


def add_vendor(machine, name, cards, links=(), variable="CUDA_VISIBLE_DEVICES", priority=60):
    """Install a vendor. `cards` holds each device's own fields, and `links` holds `(a, b, lanes)`."""
    if not machine.exists("/sys/devices/system/cpu/online"):
        write_sysfs(machine, make_cpus(cores=4))
    cards = [card(index, uuid=f"{name}-{index}") | fields for index, fields in enumerate(cards)]
    source = PLUGIN.format(cards=cards, links=links, variable=variable, priority=priority)
    install_plugin(machine, name, source)
