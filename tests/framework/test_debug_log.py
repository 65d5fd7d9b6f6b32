"""`HWLEASE_DEBUG=1` logs the framework's decisions."""

import pytest

FALLS_BACK = """
    @hookimpl
    def hwlease_enumerate(host):
        from hwlease import toolkit
        def library(host):
            raise DriverError("libacme is too old")
        return toolkit.first_source(host, library, lambda host: [Device(index=0, name="X1", uuid="card-0")])
"""


@pytest.fixture
def two_plugins(machine, vendor):
    vendor("low", priority=10, count=1, hardware="card")
    vendor("high", FALLS_BACK, priority=90)
    return machine


def test_it_says_which_plugin_won_and_which_source_was_passed_over(two_plugins):
    done = two_plugins.hwlease("run", "--", "echo", "mine", env={"HWLEASE_DEBUG": "1"})
    assert done.stdout == "mine\n"
    for words in ("plugin high has priority 90", "(card-0) is outranked by high", "libacme is too old"):
        assert any(line.startswith("DEBUG hwlease.") and words in line for line in done.stderr.splitlines())


@pytest.mark.parametrize("setting", ["", "0"])
def test_otherwise_nothing_is_logged_and_logging_is_not_imported(two_plugins, setting):
    done = two_plugins.hwlease(
        "run", "--", "true", env={"HWLEASE_DEBUG": setting, "PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert "DEBUG" not in done.stderr
    assert "logging" not in done.stderr.split()


def test_a_program_that_sets_up_logging_gets_the_records(two_plugins):
    program = (
        "import hwlease, logging, sys; logging.basicConfig(level=10, stream=sys.stdout); hwlease.discover()"
    )
    assert "DEBUG:hwlease.framework.manager:plugin high has priority 90" in two_plugins.python(program)
