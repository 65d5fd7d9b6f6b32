"""Fake chips, and three ways to present them: the stand-in libixml, ixsmi's XML report and its table."""

CHIP_DEFAULTS = {
    "name": "Iluvatar MR-V100",
    "used_mib": 116,
    "utilization": 0,
    "temperature": 33,
    "watts": 37,
}
TWO_CHIP_DEFAULTS = {"name": "Iluvatar BI-V150S", "watts": 13, "board_watts": 53}


def chip(bus, **overrides):
    """Return the description of a chip on this PCI bus. Its minor number differs from its index."""
    return (
        CHIP_DEFAULTS
        | {"bus": bus, "uuid": f"GPU-{bus:08x}-0000-5000-8000-000000000000", "minor": 255 - bus}
        | overrides
    )


def board(bus, **overrides):
    """Return the descriptions of the two chips of one board."""
    return [chip(bus + offset, board=bus, **TWO_CHIP_DEFAULTS | overrides) for offset in (0, 3)]


class FakeIxml:
    """The stand-in for libixml, installed in a fake host's CoreX folder."""

    def __init__(self, library, host):
        installed = host.add_file("/usr/local/corex/lib64/libixml.so")
        installed.unlink()
        installed.symlink_to(library)
        host.add_file("/dev/iluvatar3")
        self.library, self.file = installed, host.folder / "ixml.txt"
        host.environ["IXML_STANDIN"] = str(self.file)
        self.set_chips()

    def set_chips(self, *chips, **system):
        """Make the library report these chips. `system` holds settings that apply to all of them."""
        scopes = {"all": {"count": len(chips), **system}, **dict(enumerate(chips))}
        lines = (
            f"{scope} {key} {_format_value(value)}\n"
            for scope, each in scopes.items()
            for key, value in each.items()
        )
        self.file.write_text("".join(lines))


def _format_value(value):
    return " ".join(f"{pid}:{mib}" for pid, mib in value.items()) if isinstance(value, dict) else value


def report(*chips):
    """Return what `ixsmi -q -x` would print for these chips."""
    version = "<driver_version>4.1.0</driver_version>"
    return f'<?xml version="1.0" ?>\n<ixsmi_log>\n{version}{"".join(map(_element, chips))}</ixsmi_log>\n'


def _element(chip):
    processes = "".join(
        f"<process_info><pid>{pid}</pid><used_memory>{mib} MiB</used_memory></process_info>"
        for pid, mib in chip.get("processes", {}).items()
    )
    return f"""<gpu id="00000000:{chip["bus"]:02X}:00.0">
        <product_name>{chip["name"]}</product_name>
        <serial>{chip.get("board", 0):014}</serial><uuid>{chip["uuid"]}</uuid>
        <minor_number>{chip["minor"]}</minor_number>
        <memory_usage><total>32768 MiB</total><used>{chip["used_mib"]} MiB</used></memory_usage>
        <utilization><gpu_util>{chip["utilization"]} %</gpu_util><memory_util>85 %</memory_util></utilization>
        <temperature><gpu_temp>{chip["temperature"]} C</gpu_temp></temperature>
        <power_readings>
            <gpu_power_draw>{chip["watts"]} W</gpu_power_draw>
            <board_power_draw>{f"{chip['board_watts']} W" if "board" in chip else "N/A"}</board_power_draw>
        </power_readings>
        <compute_mode>{_mode(chip)}</compute_mode>
        <processes>{processes}</processes>
    </gpu>
    """


def _mode(chip):
    return {2: "Prohibited", 3: "Exclusive_Process"}.get(chip.get("compute_mode"), "Default")


def table(*chips, library="4.1.0", driver="4.1.0", processes=True):
    """Return what `ixsmi` would print for these chips."""
    border = "+" + "-" * 78 + "+"
    lines = [
        border,
        _row(f"IX-ML: {library}    Driver Version: {driver}    CUDA Version: N/A"),
        "|" + "-" * 78 + "|",
        _row("GPU  Name", "Bus-Id", "Clock-SM  Clock-Mem"),
        _row("Fan  Temp  Perf  Pwr:Usage/Cap", "Memory-Usage", "GPU-Util  Compute M."),
        "|" + "=" * 78 + "|",
    ]
    for index, each in enumerate(chips):
        watts = each.get("board_watts", each["watts"])
        power = "N/A / N/A" if each.get("board") == each["bus"] else f"{watts}W / 350W"
        readings = f"{each['used_mib']}MiB / 32768MiB", f"{each['utilization']}%  {_mode(each)}"
        lines += [_row(f"{index}  {each['name']}", f"00000000:{each['bus']:02X}:00.0", "1500MHz  1600MHz")]
        lines += [_row(f"7%  {each['temperature']}C  P0  {power}", *readings), border]
    if processes:
        running = [
            (index, *item) for index, each in enumerate(chips) for item in each.get("processes", {}).items()
        ]
        rows = [
            _row(f"{index}  {pid}  python3 -c a|b --port Bus-Id 80  {mib}") for index, pid, mib in running
        ]
        lines += ["", border, _row("Processes:  GPU Memory"), _row("GPU  PID  Process name  Usage(MiB)")]
        lines += ["|" + "=" * 78 + "|", *(rows or [_row("No running processes found")]), border]
    return "\n".join([*lines, ""])


def _row(*cells):
    return "|" + "|".join(f" {cell} ".ljust(78 // len(cells)) for cell in cells) + "|"
