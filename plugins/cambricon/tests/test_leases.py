"""Tests that lease Cambricon's chips through the command line, with real locks."""

import json

from .fakes import board, chip, table


def test_an_inherited_cn_variable_cannot_override_a_lease(cndev, machine):
    cndev.set_chips(chip(1), chip(2, mim=1), chip(3), chip(4))
    masks = {"CN_VISIBLE_DEVICES": "1,2", "MLU_VISIBLE_DEVICES": "0,3"}
    show = "echo $CN_VISIBLE_DEVICES/$MLU_VISIBLE_DEVICES"
    done = machine.hwlease("run", "--backend", "mlu", "--", "sh", "-c", show, env=masks)
    assert done.stdout == "2/2\n", done.stderr


def test_leases_made_through_the_library_and_the_tool_exclude_each_other(cndev, machine):
    cndev.set_chips(chip(1), chip(2))
    machine.add_tool("cnmon", table(chip(2)))
    machine.hold("--device", "1")
    assert not machine.granted(env={"HWLEASE_NO_LIBRARIES": "1"})


def test_a_chip_in_exclusive_mode_takes_only_one_share(cndev, machine):
    cndev.set_chips(chip(1, compute_mode=1))
    machine.hold("--memory", "1G")
    assert not machine.granted("--memory", "1G")


def test_a_container_with_half_a_board_does_not_claim_the_boards_energy(cndev, machine):
    cndev.set_chips(board(0x10)[1])
    machine.hwlease("run", "--report", "report.json", "--", "true")
    energy = json.loads((machine.folder / "report.json").read_text())["energy"]
    assert [(sensor["id"], sensor["scope"]) for sensor in energy["sensors"]] == [("cambricon:0", "shared")]
