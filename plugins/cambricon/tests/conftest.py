"""The fixtures that install a stand-in for libcndev and a fake cnmon."""

from pathlib import Path

import pytest

from .fakes import FakeCndev, FakeCnmon


@pytest.fixture
def cndev(request, compile_library, machine, monkeypatch):
    """Install the stand-in library, with no chips yet. An indirect parameter is passed to the compiler."""
    source = Path(__file__).with_name("cndev_standin.c")
    fake = FakeCndev(compile_library(source, "libcndev.so", getattr(request, "param", "-DNEW")), machine)
    monkeypatch.setenv("CNDEV_STANDIN", str(fake.file))
    return fake


@pytest.fixture
def cnmon(machine):
    return FakeCnmon(machine)


@pytest.fixture(params=["cndev", "cnmon"])
def source(request):
    """Run the test once with only the library, and once with only the tool."""
    return request.getfixturevalue(request.param)
