import signal

from hwlease import Report
from hwlease.engine.pool import describe_outcome


def test_an_outcome_names_the_signal_that_killed_the_job():
    report = Report(command=("train",), ended="exit", exit_code=137)
    assert describe_outcome(report.to_dict()) == "exited with 137"
    assert (
        describe_outcome(report.to_dict() | {"signal": signal.SIGKILL}) == "was killed by SIGKILL (exit 137)"
    )
