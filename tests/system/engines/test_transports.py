"""GlobalClock across real ranks, on each transport."""

import pytest

from system.engines.launch import run_ranks

pytestmark = pytest.mark.engines
every_engine = pytest.mark.parametrize("engine", ["torch", "mpi", "portal"])


@every_engine
def test_ranks_agree_through_jitter_and_skips(machine, engine):
    first, *others = run_ranks(machine, engine, "jitter")
    assert others == [first, first]
    assert first["skipped"] and first["never"] == []
    assert first["always"] == [step for step in range(40) if step not in first["skipped"]]
    assert first["saved"][0] == first["always"][0]
    assert len(first["saved"]) > 1 and set(first["saved"]) <= set(first["always"])


@every_engine
@pytest.mark.parametrize(("scenario", "victim"), [("killed", 0), ("killed", 2), ("stuck", 1)])
def test_a_lost_rank_is_an_error_on_every_survivor(machine, engine, scenario, victim):
    for error, later in run_ranks(machine, engine, scenario, victim=victim):
        assert error.startswith(("Timeout: not every rank called", "Error: GlobalClock lost touch"))
        assert later.startswith("Error: GlobalClock cannot go on")


@every_engine
def test_the_first_call_has_a_deadline_too(machine, engine):
    errors = [error for (error,) in run_ranks(machine, engine, "absent", victim=2)]
    assert all(error.startswith(("Timeout", "Error: GlobalClock lost touch")) for error in errors)
    assert any("within 2 s" in error for error in errors)


@every_engine
def test_different_periods_and_orders_are_errors_on_every_rank(machine, engine):
    for periods, order in run_ranks(machine, engine, "mismatched"):
        assert "different periods" in periods
        assert "different order" in order


def test_each_clock_keeps_its_own_timeout_on_one_gloo_group(machine):
    assert run_ranks(machine, "torch", "late") == [[True, True]] * 3


@pytest.mark.parametrize("engine", ["torch", "mpi"])
def test_a_clock_stays_out_of_the_programs_own_collectives(machine, engine):
    assert run_ranks(machine, engine, "beside_a_collective", count=4) == [[True, True, 4]] * 4


def test_torch_may_be_destroyed_and_initialised_again(machine):
    for old, early, new in run_ranks(machine, "torch", "restarted"):
        assert "destroyed its process group" in old
        assert (early, new) == (False, True)
