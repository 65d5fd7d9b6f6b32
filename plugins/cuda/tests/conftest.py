"""Fixtures that give a test simulated GPUs, through a stand-in for NVML and a fake nvidia-smi."""

from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

import pynvml
import pytest

from hwlease_cuda import library, tool

from .servers import NvmlStandIn, install_tool


@pytest.fixture(scope="session")
def standin(compile_library):
    try:
        header = next(file.locate() for file in files("nvidia-nvml-dev") if file.name == "nvml.h")
    except PackageNotFoundError:
        pytest.skip("needs nvml.h, from the nvidia-nvml-dev wheel")
    source = Path(__file__).with_name("nvml_standin.c")
    return compile_library(source, "libnvidia-ml.so.1", f"-I{header.parent}", "-Werror")


@pytest.fixture
def nvml(standin, machine, monkeypatch):
    """Install the NVML stand-in with eight idle GPUs, for this process and for those that it starts."""
    nvml = NvmlStandIn(standin, machine)
    monkeypatch.setenv("NVML_STANDIN", str(nvml.file))
    # Hand the library to pynvml directly. Setting LD_LIBRARY_PATH has no effect on this process, because the
    # dynamic linker read it at start-up.
    monkeypatch.setattr(pynvml, "nvmlLib", nvml.library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return nvml


@pytest.fixture
def read_both_sources(nvml, machine):
    """Return a function that simulates GPUs, asserts that NVML and nvidia-smi agree, and returns devices."""

    def read(*gpus):
        nvml.show(*gpus)
        install_tool(machine, *gpus)
        devices = library.devices(machine)
        # nvidia-smi's report does not have the compute capability.
        capability = {"compute_capability": "9.0"}
        by_tool = [each.replace(labels=each.labels | capability) for each in tool.devices(machine)]
        assert by_tool == devices
        return devices

    return read
