"""The fixture that installs a stand-in for libixml."""

from pathlib import Path

import pytest

from .fakes import FakeIxml


@pytest.fixture
def ixml(request, compile_library, machine, monkeypatch):
    """Install the stand-in library, with no chips yet. An indirect parameter is passed to the compiler."""
    flags = [request.param] if hasattr(request, "param") else []
    source = Path(__file__).with_name("ixml_standin.c")
    ixml = FakeIxml(compile_library(source, "libixml.so", "-Werror", *flags), machine)
    monkeypatch.setenv("IXML_STANDIN", str(ixml.file))
    return ixml
