"""The pytest plugin, which leases devices for a test run and its xdist workers.

Every pytest run loads this module, so it imports the rest of hwlease only if the run asks for devices.
"""

from __future__ import annotations

import argparse
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hwlease.engine.pool import Lease
    from hwlease.integrations.pytest_lease import PytestLease

_PLUGIN_NAME = "hwlease-run"
_OPTIONS_THAT_RUN_NO_TESTS = (
    "help",
    "version",
    "collectonly",
    "markers",
    "showfixtures",
    "show_fixtures_per_test",
    "cacheshow",
    "setupplan",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("hwlease", "leasing devices with hwlease").addoption
    add("--hwlease-devices", type=int, metavar="N", help="lease N devices for each worker (0: lease nothing)")
    add("--hwlease-memory", metavar="SIZE", help="let workers share devices, each with 20G or 25%% of one")
    add("--hwlease-backend", metavar="NAME", help="take the devices from this vendor")
    add("--hwlease-wait", metavar="T", help="give up if they are not granted within T (default: never)")


def _pytest_lease(config: pytest.Config, options: argparse.Namespace) -> PytestLease | None:
    """Return this process's `PytestLease`, created on first use, or None if the run leases nothing."""
    devices = options.hwlease_devices
    if devices == 0 or (devices is None and options.hwlease_memory is None):
        return None
    if any(getattr(options, name, None) for name in _OPTIONS_THAT_RUN_NO_TESTS):
        return None
    from hwlease.integrations.pytest_lease import PytestLease

    if (run := config.pluginmanager.get_plugin(_PLUGIN_NAME)) is None:
        run = PytestLease(options)
        config.pluginmanager.register(run, _PLUGIN_NAME)
        config.add_cleanup(run.release)
    assert isinstance(run, PytestLease)
    return run


# As the outermost wrapper, this runs before any conftest is imported and before pytest captures stderr. So a
# conftest already sees the leased devices, and the user sees the message about waiting for them.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    if run := _pytest_lease(early_config, early_config.known_args_namespace):
        run.lease_early(early_config.known_args_namespace)
    return (yield)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs: Sequence[Any]) -> None:
    if run := _pytest_lease(config, config.option):
        run.lease_for_workers(specs)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if not (run := _pytest_lease(config, config.option)):
        return
    # xdist registers the plugin "dsession" only in a controller that has workers.
    if not config.pluginmanager.has_plugin("dsession"):
        run.lease_for(workers=0)
    elif config.option.numprocesses:
        # The number of workers is final by now. Lease here, because pytest prints the header that describes
        # the lease before xdist starts the workers.
        run.lease_for(workers=len(config.option.tx))


def pytest_report_header(config: pytest.Config) -> list[str]:
    run = _pytest_lease(config, config.option)
    return run.header() if run else []


@pytest.fixture(scope="session")
def hwlease_lease(pytestconfig: pytest.Config) -> Lease:
    """Return this worker's `hwlease.Lease`, or skip the test if the run leases no devices."""
    run = _pytest_lease(pytestconfig, pytestconfig.option)
    if run is None or run.lease is None:
        pytest.skip("needs a device: pass --hwlease-devices=1")
    return run.lease
