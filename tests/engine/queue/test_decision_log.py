"""`HWLEASE_DEBUG=1` says why a request got its devices, or why it waits."""

import os
import re

import pytest

from acme import PLUGIN, card, install_plugin, plug_in
from support import HWLEASE

DEBUG = {"HWLEASE_DEBUG": "1"}
RANKED_LOWER = "free but ranked lower, by the rule: "
LINK_0_AND_1 = """
@hwlease.hookimpl
def hwlease_links():
    return [hwlease.Link(a=0, b=1, kind="fabric")]
"""


def decision(machine, *request, env=None):
    """Run a request without waiting. Return the logged outcome, and the reason for each device by index."""
    done = machine.ask("run", *request, "--wait", "0", "--", "true", env=DEBUG | (env or {}))
    assert done.returncode in (0, 75), done.stderr
    outcome, *others = re.findall(r"^DEBUG hwlease\.engine\S+: request \w{12}: (.*)", done.stderr, re.M)
    matches = [re.fullmatch(r"\w+ device (\d+) \(\S+\) is (.*)", line) for line in others]
    return outcome, {int(match[1]): match[2] for match in matches}


@pytest.mark.parametrize("flags", [(), ("--dry-run",)], ids=["grant", "dry run"])
def test_every_device_that_was_not_chosen_has_its_reason(machine, flags):
    cards = [card(0), card(1, healthy=False, fault="ECC errors"), card(2, memory_total_mib=1024), card(3)]
    plug_in(machine, [*cards, card(4, pids=[os.getpid()]), card(5), card(6), card(7)])
    machine.hold("--device", "3")
    machine.hold("--device", "5", "--memory", "70G")
    mask = {"ACME_VISIBLE_DEVICES": "1,2,3,4,5,6,7"}
    outcome, reasons = decision(machine, "--memory", "20G", *flags, env=mask)
    assert outcome.startswith("chose acme device 7 ")
    assert reasons == {
        0: "hidden by an inherited mask",
        1: "unhealthy (ECC errors)",
        2: "too small for 20 GiB, with 1 GiB",
        3: "leased",
        4: f"busy outside hwlease: in use by pid {os.getpid()}",
        5: "leased in shares that take 70 GiB",
        6: RANKED_LOWER + "highest index",
    }


def test_a_share_goes_to_the_fullest_device(machine):
    plug_in(machine, [card(0), card(1)])
    machine.hold("--device", "0", "--memory", "20G")
    assert decision(machine, "--memory", "20G")[1] == {1: RANKED_LOWER + "fullest share"}


def test_links_decide_before_the_index(machine):
    install_plugin(machine, "acme", PLUGIN + LINK_0_AND_1)
    plug_in(machine, [card(0), card(1), card(2)])
    assert decision(machine, "-n", "2")[1] == {2: RANKED_LOWER + "best links"}
    assert set(decision(machine)[1].values()) == {RANKED_LOWER + "best links, then highest index"}


def test_devices_that_were_allowed_despite_a_problem_come_last(machine):
    plug_in(machine, [card(0), card(1, healthy=False), card(2, pids=[os.getpid()])])
    assert decision(machine, "--allow", "busy,unhealthy")[1] == {
        1: RANKED_LOWER + "healthy first",
        2: RANKED_LOWER + "idle first",
    }


def test_devices_of_other_models_and_outside_the_list(machine):
    plug_in(machine, [card(0), card(1), card(2, name="X2"), card(3, name="X3"), card(4, name="X3")])
    machine.hold("--device", "4")
    assert decision(machine, "-n", "2")[1] == {
        2: "of a model (X2) that has too few suitable devices",
        3: "free, but too few of its model are",
        4: "leased",
    }
    assert decision(machine)[1][0] == RANKED_LOWER + "highest index"
    assert set(decision(machine, "--device", "2")[1].values()) == {"not in the device list"}


def test_inside_a_lease_the_other_devices_are_hidden(sim):
    parent = sim.hold("--device", "0")
    _, reasons = decision(sim, env={"HWLEASE_ID": parent.lease_id})
    assert reasons == dict.fromkeys([1, 2, 3], f"hidden inside lease {parent.lease_id}")


def test_a_device_is_kept_for_an_earlier_waiter(machine):
    plug_in(machine, [card(0), card(1), card(2)])
    machine.hold("--device", "1")
    machine.queue("--device", "1,2", "--name", "large")
    outcome, reasons = decision(machine)
    assert outcome.startswith("chose acme device 0 ")
    assert reasons == {1: "leased", 2: "kept for an earlier waiter"}
    outcome, reasons = decision(machine, "-n", "2")
    assert re.match(r"must wait: wants 2 acme devices; behind .*'large'", outcome)
    assert reasons == {0: "free", 1: "leased", 2: "kept for an earlier waiter"}


def test_a_waiter_logs_an_unchanged_reason_once_and_then_its_grant(sim):
    holder = sim.hold("-n", "4", "--name", "train")
    timed_out = sim.hwlease("run", "--wait", "0.2", "--", "true", env=DEBUG)
    assert timed_out.stderr.count("must wait: wants 1 sim device; 0 are free") == 1
    waiter = sim.start([HWLEASE, "run", "--", "true"], env=DEBUG)
    assert "'train'" in next(line for line in waiter.stderr if "must wait" in line)
    holder.communicate()
    # If the release comes in the middle of an attempt, the waiter sees only some of the devices as free.
    assert "chose sim device" in waiter.stderr.read()


def test_without_the_variable_a_grant_imports_no_wording(sim):
    imports = sim.hwlease("run", "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "hwlease.engine.queue.acquisition" in imports
    assert not re.search(r"decision_log|refusals|queue\.reasons", imports)
