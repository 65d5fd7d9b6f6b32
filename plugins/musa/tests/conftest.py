"""Fixtures that give a test simulated cards, through the real binding and a stand-in for libmtml."""

import ctypes
import importlib
import sys
from pathlib import Path

import pytest

from . import servers


@pytest.fixture(autouse=True)
def binding(monkeypatch):
    """Import pymtml anew for each test, because it keeps the loaded library in global variables.

    It finds no library unless the test also uses the `mtml` fixture.
    """
    sys.modules.pop("pymtml", None)
    module = importlib.import_module("pymtml")

    def absent(name):
        raise OSError(f"{name}: cannot open shared object file: No such file or directory")

    monkeypatch.setattr(module, "CDLL", absent)
    yield module
    sys.modules.pop("pymtml", None)


@pytest.fixture
def mtml(machine, binding, compile_library, monkeypatch):
    """Return a function that installs the stand-in for libmtml, or changes its answers if called again.

    The function takes the cards, answers that override theirs (see `servers.answers`), and compiler flags.
    """

    def install(gpus, overrides=None, *flags):
        library = compile_library(Path(__file__).with_name("mtml_standin.c"), "libmtml.so.2", *flags)
        machine.environ["LD_LIBRARY_PATH"] = str(library.parent)
        # Give the binding the library's full path. Setting LD_LIBRARY_PATH has no effect on this process,
        # because the dynamic linker read it at start-up.
        monkeypatch.setattr(binding, "CDLL", lambda name: ctypes.CDLL(library.with_name(name)))
        answers = servers.answers(gpus) | (overrides or {})
        lines = "".join(f"{key} {status} {value}\n" for key, (status, value) in answers.items())
        machine.environ["MTML_ANSWERS"] = str(machine.add_file("/mtml-answers", lines))
        monkeypatch.setenv("MTML_ANSWERS", machine.environ["MTML_ANSWERS"])
        machine.add_file("/dev/mtgpu.0")

    return install
