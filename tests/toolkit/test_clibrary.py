"""Tests of `CLibrary`, on a small library that is compiled from acme.c."""

import shutil
from ctypes import c_uint32, c_uint64
from pathlib import Path

import pytest

from hwlease import DriverError
from hwlease.toolkit import CallError, CLibrary, Missing


@pytest.fixture
def acme(machine, compile_library):
    built = compile_library(Path(__file__).with_name("acme.c"), "libacme.so")
    shutil.copy(built, machine.add_file("/opt/acme/libacme.so"))
    machine.add_file("/opt/stale/libacme.so", "not a library")
    candidates = ["libacme.so.9", "/opt/none/libacme.so", "/opt/stale/libacme.so", "/opt/acme/libacme.so"]
    return CLibrary(machine, candidates, {3: "not supported"})


def test_a_library_that_is_not_installed_raises_missing(machine):
    with pytest.raises(Missing, match=r"^libacme\.so is not installed"):
        CLibrary(machine, ["/opt/acme/libacme.so", "libacme.so.9"])


def test_a_library_that_does_not_load_is_a_failure(machine):
    machine.add_file("/opt/acme/libacme.so", "not a library")
    with pytest.raises(DriverError, match=r"cannot load .*libacme\.so") as caught:
        CLibrary(machine, ["/opt/acme/libacme.so"])
    assert not isinstance(caught.value, Missing)


@pytest.mark.parametrize(("status", "message"), [(3, r"returned 3 \(not supported\)$"), (-8, "returned -8$")])
def test_a_status_other_than_zero_is_an_error(acme, status, message):
    acme.call("acme_return", 0)
    assert acme.status("acme_return", status) == status
    with pytest.raises(CallError, match=message) as caught:
        acme.call("acme_return", status)
    assert caught.value.status == status


def test_a_missing_function_fails_a_call_but_is_only_an_unknown_reading(acme):
    with pytest.raises(CallError, match="acme_new is missing") as caught:
        acme.call("acme_new")
    assert caught.value.status is None
    assert acme.read_int(c_uint32, "acme_new") is None
    assert acme.read_text(8, "acme_new") is None
    assert acme.read_array(c_uint32, "acme_new", too_small=7) is None


def test_what_a_failed_call_wrote_is_not_a_reading(acme):
    assert acme.read_int(c_uint64, "acme_memory", 0) == 2**40
    assert acme.read_int(c_uint64, "acme_memory", 1) is None
    assert acme.read_array(c_uint32, "acme_return", 3, too_small=7) is None


@pytest.mark.parametrize(("text", "read"), [(b" X1 ", "X1"), (b"0123456789", "01234567"), (b"", None)])
def test_text_may_fill_its_buffer(acme, text, read):
    assert acme.read_text(8, "acme_name", text) == read


@pytest.mark.parametrize("total", [0, 1, 32, 33, 5000])
def test_an_array_grows_until_it_fits(acme, total):
    assert acme.read_array(c_uint32, "acme_pids", total, too_small=7) == list(range(total))
    assert acme.read_array(c_uint32, "acme_users", total, too_small=7, count_last=True) == list(range(total))


def test_an_array_does_not_grow_for_ever(acme):
    assert acme.read_array(c_uint32, "acme_pids", 2**30, too_small=7) is None
    assert acme.read_array(c_uint32, "acme_return", 7, too_small=7) is None
