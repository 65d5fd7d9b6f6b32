"""Fake chips, and three ways to present them: the stand-in libcndev, cnmon's table and `cnmon info`."""

import hwlease_cambricon as plugin

DEFAULTS = {
    "name": "MLU370-X4",
    "total_mib": 23308,
    "used_mib": 0,
    "utilization": 0,
    "temperature": 33,
    "watts": 27,
}
BORDER = "+" + "-" * 78 + "+"
HEADER_END = "|" + "=" * 78 + "|"


def chip(bus, **overrides):
    """Return the description of a chip on this PCI bus."""
    return DEFAULTS | {"bus": bus, "uuid": f"{bus:08x}-2457-0000-0000-000000000000"} | overrides


def board(bus, **overrides):
    """Return the descriptions of the two chips of an MLU370-X8."""
    return [chip(bus + offset, **{"name": "MLU370-X8", "watts": 106} | overrides) for offset in (0, 3)]


def read(machine):
    """Return the plugin's devices as a new process would read them, and leave its remarks on `machine`."""
    machine._memo.clear()
    return plugin.hwlease_enumerate(machine)


class FakeCndev:
    """The stand-in for libcndev, installed in a fake host's Neuware folder."""

    def __init__(self, library, host):
        self.library, self.file = library, host.folder / "cndev.txt"
        self.installed = host.add_file("/usr/local/neuware/lib64/libcndev.so")
        self.installed.unlink()
        self.installed.symlink_to(library)
        host.add_file("/dev/cambricon_ctl")
        host.environ["CNDEV_STANDIN"] = str(self.file)
        self.set_chips()

    def set_chips(self, *chips, **system):
        """Make the library report these chips. `system` holds the settings that belong to no chip."""
        lines = [f"all {key} {value}" for key, value in {"count": len(chips), **system}.items()]
        for index, each in enumerate(chips):
            processes = " ".join(f"{pid}:{mib}" for pid, mib in each.get("processes", {}).items())
            lines += [f"{index} {key} {value}" for key, value in (each | {"processes": processes}).items()]
        # A job's sampler may read the file at any moment, and must never find it half written.
        draft = self.file.with_suffix(".new")
        draft.write_text("\n".join([*lines, ""]))
        draft.replace(self.file)


class FakeCnmon:
    """A fake cnmon that answers both of the calls that the plugin makes."""

    def __init__(self, host):
        self.host = host

    def set_chips(self, *chips):
        self.host.add_tool("cnmon", table(*chips))
        self.host.add_tool("cnmon info", info(*chips))


def table(*chips, release="5.10.22", process_rows=None):
    """Return what `cnmon` would print for these chips in release 4.20.11, 5.10.13 or 5.10.22."""
    is_old = release.startswith("4")
    modes = "vMemory-Usage" if is_old else f"{'SR-IOV' if release == '5.10.13' else 'Mode'}  Compute-Mode"
    lines = [
        "Mon Mar  3 09:15:00 2025",
        BORDER,
        row(f"CNMON v{release}" + ("" if is_old else f"    Driver v{release}")),
        BORDER,
        row("Card  VF  Name  Firmware", "Inited  Driver" if is_old else "Bus-Id", "Util  Ecc-Error"),
        row("Fan  Temp  Pwr:Usage/Cap", "Memory-Usage", modes),
        HEADER_END,
    ]
    for index, each in enumerate(chips):
        lines += [*_chip_rows(index, each, release), BORDER]
    if process_rows is None:
        process_rows = [
            f"{index}  /  {pid}  python train.py  {mib} MiB"
            for index, each in enumerate(chips)
            for pid, mib in each.get("processes", {}).items()
        ]
    headings = f"Card  {'VF' if is_old else 'MI'}  PID  Command Line  MLU Memory Usage"
    lines += ["", BORDER, row("Processes:"), row(headings), HEADER_END]
    return "\n".join([*lines, *map(row, process_rows or ["No running processes found"]), BORDER, ""])


def _chip_rows(index, chip, release):
    compute_mode = ("Default", "Exclusive", "Prohibited")[chip.get("compute_mode", 0)]
    slicing = "MIM" if chip.get("mim") else "sMLU" if chip.get("smlu") else "FULL"
    place, modes = f"{chip.get('domain', 0):04X}:{chip['bus']:02X}:00.0", f"{slicing}  {compute_mode}"
    if release == "5.10.13":
        modes = f"{chip.get('sriov', 'N/A')}  {compute_mode}"
    elif release.startswith("4"):
        place, modes = f"On  v{release}", "10240 MiB/1048576 MiB"
    identity = f"{chip.get('index', index)}  {chip.get('vf', '/')}  {chip['name']}  v1.1.6"
    readings = f"{chip.get('fan', '0%')}  {chip['temperature']}C  {chip['watts']} W/ 250 W"
    load = f"{chip['utilization']}%"
    if word := chip.get("unreadable"):
        readings, load = f"{word}  {word}  {word}/ 250 W", word
    memory = f"{chip['used_mib']} MiB/ {chip['total_mib']} MiB"
    return row(identity, place, f"{load}  N/A"), row(readings, memory, modes)


def row(*cells):
    return "|" + "|".join(f" {cell} ".ljust(78 // len(cells)) for cell in cells) + "|"


def info(*chips):
    """Return what `cnmon info` would print for these chips."""
    return "".join(
        f"""Card {index}
    Product Name : {each["name"]}
    UUID         : {each["uuid"]}
    Driver       : v5.10.22
    Health State :
        Device   : {"Good" if each.get("device_state", 1) else "In Problem"}
        Driver   : {"Running" if each.get("driver_state", 4) == 4 else "Reset"}
    PCI          :
        Device ID : 0x370
        Domain ID : {each.get("domain", 0):04x}
        Bus num   : {each["bus"]:02x}
        Device    : 00
        Function  : 0
    Chassis      :
        UUID     : N/A
"""
        for index, each in enumerate(chips)
    )
