"""A fixture that installs made-up vendor plugins."""

from textwrap import dedent

import pytest

from acme import install_plugin

VENDOR = """
import ctypes, os, signal, subprocess, sys, threading, time
import hwlease
from hwlease import Cpu, Cpus, Detection, Device, DriverError, Link, Sensor, Traits, hookimpl

@hookimpl
def hwlease_detect():
    return Detection(priority={priority}, evidence="a test")

@hookimpl
def hwlease_enumerate():
    return [Device(index=i, name="X1", uuid=f"{hardware}-{{i}}") for i in range({count})]

@hookimpl
def hwlease_visible_env(devices):
    return {{"{variable}": ",".join(device.visible_id for device in devices)}}
"""


@pytest.fixture
def vendor(machine):
    """`vendor(name, more)` installs a working plugin. The source code in `more` may add or replace hooks."""

    def install(name, more="", *, priority=60, count=2, hardware=None, variable=None, distribution=None):
        variable = variable or f"{name.upper()}_VISIBLE_DEVICES"
        source = VENDOR.format(priority=priority, count=count, hardware=hardware or name, variable=variable)
        install_plugin(machine, name, source + dedent(more), distribution)

    return install
