"""A made-up vendor whose cards a test describes in a JSON file, and can change while hwlease runs."""

import json
from textwrap import dedent

PLUGIN = """
import json
import hwlease

@hwlease.hookimpl
def hwlease_detect(host):
    return hwlease.Detection(priority=60, evidence="/dev/acme") if host.exists("/dev/acme") else None

@hwlease.hookimpl
def hwlease_traits():
    return hwlease.Traits(aliases=["roadrunner"], runtime_files=["/dev/acme"])

@hwlease.hookimpl
def hwlease_enumerate(host):
    cards = json.loads(host.read(host.environ.get("ACME_CARDS", "/dev/acme")))
    if isinstance(cards, str):
        raise hwlease.DriverError(cards, "reload the acme driver")
    for card in cards:
        card["pid_memory_mib"] = {int(pid): mib for pid, mib in card.get("pid_memory_mib", {}).items()}
    return [hwlease.Device(**card) for card in cards]

@hwlease.hookimpl
def hwlease_visible_env(devices):
    return {"ACME_VISIBLE_DEVICES": ",".join(device.visible_id for device in devices)}
"""


def install_plugin(machine, name, source, distribution=None, group="hwlease"):
    """Install a plugin as pip would, entry point and all, for the processes of this machine only."""
    site, distribution = machine.folder / "site", distribution or f"plug_{name}"
    info = site / f"{distribution}-1.0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {distribution}\n")
    (site / f"{distribution}.py").write_text(dedent(source))
    machine.environ["PYTHONPATH"] = str(site)


def card(index, **fields):
    """Return the `Device` fields of an idle 80 GiB card, with `fields` changed."""
    idle = {"name": "X1", "uuid": f"acme-{index:08}", "memory_total_mib": 81920, "memory_used_mib": 0}
    return {"index": index, **idle, **fields}


def plug_in(machine, cards, path="/dev/acme"):
    """Install the acme plugin and set its cards: a list of `Device` fields, or a driver's error message."""
    if not (machine.folder / "site" / "plug_acme.py").exists():
        install_plugin(machine, "acme", PLUGIN)
    machine.add_file(f"{path}.new", json.dumps(cards)).rename(machine.path(path))
