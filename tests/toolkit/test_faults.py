"""Tests of the rules for queries that fail."""

import ctypes

import pytest

from hwlease import Device
from hwlease.toolkit import CLibrary, errors_in, mark_unreadable, process_error, with_errors

SILENT = Device(index=0, name="X1", pci="0000:01:00.0", memory_total_mib=100)
IDLE = Device(index=1, name="X1", pci="0000:02:00.0", utilization=0)
FLAKY_C = """
static int calls;
int every_other(int *out) { *out = 7; return ++calls % 2; }
int every_other_list(unsigned *count, int *out) { *count = 1; return every_other(out); }
int always(int status, int *out) { return status; }
"""


@pytest.mark.parametrize(
    ("device", "text", "healthy"),
    [
        (SILENT, "ERR! Unknown Error N/A", False),
        (SILENT, "N/A N/A Unknown Error", None),
        (IDLE, "0% ERR! ERR!", None),
    ],
)
def test_errors_make_a_device_unhealthy_only_in_place_of_every_reading(device, text, healthy):
    assert with_errors(device, errors_in(text)).healthy is healthy


@pytest.mark.parametrize(
    ("first", "healthy"),
    [(SILENT, False), (SILENT.replace(name="X1 VF"), None), (IDLE.replace(pci=None), False)],
)
def test_a_device_is_unhealthy_if_it_lacks_what_the_others_report(first, healthy):
    assert [device.healthy for device in mark_unreadable([first, IDLE])] == [healthy, None]
    assert mark_unreadable([first]) == [first]


def test_a_programs_name_is_not_an_error_of_the_tools():
    assert process_error("| Processes: |\n| 0  41  process-error  9 |\n") is None
    assert process_error("|  Unable to list  processes |\n") == "Unable to list processes"


def test_a_library_call_is_repeated_once_and_lasting_errors_are_collected(machine, compile_library, tmp_path):
    (source := tmp_path / "flaky.c").write_text(FLAKY_C)
    machine.add_file("/libflaky.so").write_bytes(compile_library(source, "libflaky.so").read_bytes())
    library = CLibrary(machine, ["/libflaky.so"], {9: "lost"})
    with library.errors(ignored=[3]) as errors:
        assert library.read_int(ctypes.c_int, "every_other") == 7
        assert library.read_array(ctypes.c_int, "every_other_list", too_small=5) == [7]
        for call in (("always", 3), ("always", 9), ("absent",)):
            assert library.read_int(ctypes.c_int, *call) is None
    assert errors == ["always returned 9 (lost)"]
