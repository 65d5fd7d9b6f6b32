"""The pytest plugin. Every pytest run loads it, so it imports the rest of hwlease only when asked."""

from __future__ import annotations

import argparse
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hwlease.engine.pool import Lease
    from hwlease.integrations.pytest_lease import PytestLease

_RUN = "hwlease-run"
_RUNS_NO_TESTS = ("help", "version", "collectonly", "markers", "showfixtures", "cacheshow", "setupplan")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("hwlease", "leasing devices with hwlease").addoption
    add("--hwlease-devices", type=int, metavar="N", help="lease N devices for each worker (0: lease nothing)")
    add("--hwlease-memory", metavar="SIZE", help="let workers share devices, each with 20G or 25%% of one")
    add("--hwlease-backend", metavar="NAME", help="take the devices from this vendor")
    add("--hwlease-wait", metavar="T", help="give up if they are not granted within T (default: never)")


def _run(config: pytest.Config, options: argparse.Namespace) -> PytestLease | None:
    """None unless this run is to lease."""
    devices = options.hwlease_devices
    if devices == 0 or (devices is None and options.hwlease_memory is None):
        return None
    if any(getattr(options, name, None) for name in _RUNS_NO_TESTS):
        return None
    from hwlease.integrations.pytest_lease import PytestLease

    if (run := config.pluginmanager.get_plugin(_RUN)) is None:
        run = PytestLease(options)
        config.pluginmanager.register(run, _RUN)
        config.add_cleanup(run.release)
    assert isinstance(run, PytestLease)
    return run


# The outermost wrapper: no conftest has been imported yet, and what is said of a wait is not captured.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    if run := _run(early_config, early_config.known_args_namespace):
        run.lease_early(early_config.known_args_namespace)
    return (yield)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs: Sequence[Any]) -> None:
    if run := _run(config, config.option):
        run.lease_for_workers(specs)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if not (run := _run(config, config.option)):
        return
    if not config.pluginmanager.has_plugin("dsession"):
        run.lease_for(workers=0)
    elif config.option.numprocesses:  # settled by now, and the header comes before the workers
        run.lease_for(workers=len(config.option.tx))


def pytest_report_header(config: pytest.Config) -> list[str]:
    run = _run(config, config.option)
    return run.header() if run else []


@pytest.fixture(scope="session")
def hwlease_lease(pytestconfig: pytest.Config) -> Lease:
    """The `hwlease.Lease` of this worker. Skips the test unless --hwlease-devices is given."""
    run = _run(pytestconfig, pytestconfig.option)
    if run is None or run.lease is None:
        pytest.skip("needs a device: pass --hwlease-devices=1")
    return run.lease
