"""The fixture that gives a test simulated NPUs through a stand-in for libdcmi."""

from pathlib import Path

import pytest

from . import servers


@pytest.fixture
def dcmi(machine, compile_library, monkeypatch):
    """Return a function that installs the stand-in for libdcmi, or changes its answers if called again.

    The function takes the chips, answers that override theirs (see `servers.answers`), and compiler flags.
    """

    def install(npus, overrides=None, *flags, folder="/usr/local/Ascend/driver/lib64/driver"):
        if "950" in npus[0].name:
            flags = (*flags, "-DV2")
        library = Path(machine.path(f"{folder}/libdcmi.so"))
        if not library.exists():
            library.parent.mkdir(parents=True)
            library.symlink_to(
                compile_library(Path(__file__).with_name("dcmi_standin.c"), library.name, *flags)
            )
        answers = servers.answers(npus) | (overrides or {})
        lines = "".join(f"{key} {' '.join(map(str, values))}\n" for key, values in answers.items())
        machine.environ["DCMI_ANSWERS"] = str(machine.add_file("/dcmi-answers", lines))
        monkeypatch.setenv("DCMI_ANSWERS", machine.environ["DCMI_ANSWERS"])
        for npu in npus:
            machine.add_file(f"/dev/davinci{npu.index}")

    return install
