"""Tests of reading and writing CUDA_VISIBLE_DEVICES, which Iluvatar's runtime shares with NVIDIA's."""

import pytest

import hwlease_iluvatar as iluvatar

from .fakes import chip, report, table

CHIPS = chip(0x0C), chip(0x0F), chip(0x12)


@pytest.fixture
def devices(machine):
    machine.add_tool("ixsmi -q -x", report(*CHIPS))
    return iluvatar.hwlease_enumerate(machine)


@pytest.mark.parametrize(
    ("mask", "indices"), [("", []), ("-1", []), ("2,0", [2, 0]), ("1,7,0", [1]), (CHIPS[1]["uuid"], [1])]
)
def test_an_inherited_mask_selects_chips_by_index_or_uuid(machine, devices, mask, indices):
    machine.environ["CUDA_VISIBLE_DEVICES"] = mask
    assert [device.index for device in iluvatar.hwlease_mask(machine, devices)] == indices


def test_ix_visible_devices_is_ignored(machine, devices):
    machine.environ["IX_VISIBLE_DEVICES"] = "5"
    assert iluvatar.hwlease_mask(machine, devices) is None


@pytest.mark.parametrize("count", [0, 2])
def test_a_jobs_variables_read_back_as_its_devices(machine, devices, count):
    leased = devices[::-1][:count]
    machine.environ |= iluvatar.hwlease_visible_env(leased)
    assert iluvatar.hwlease_mask(machine, devices) == leased


def add_nvidia_smi(machine, *chips):
    machine.add_tool("nvidia-smi -q -x", report(*chips).replace("ixsmi_log", "nvidia_smi_log"))


@pytest.fixture
def no_real_nvidia(machine):
    pytest.importorskip("hwlease_cuda")
    if machine.ls(HWLEASE_SYSROOT="", HWLEASE_PLUGINS="cuda")["devices"]:
        pytest.skip("this host's own NVML would answer in place of the fake nvidia-smi")


@pytest.mark.usefixtures("no_real_nvidia")
class TestBesideTheCudaPlugin:
    """Tests of hosts on which the cuda plugin is active too.

    The nvidia-smi output is synthetic, because no recording of nvidia-smi on Iluvatar's cards is known.
    """

    def test_iluvatar_wins_cards_that_both_plugins_report(self, machine):
        machine.add_tool("ixsmi", table(*CHIPS))
        add_nvidia_smi(machine, *CHIPS)
        listing = machine.ls()
        assert {each["backend"] for each in listing["devices"] + listing["sensors"]} == {"iluvatar"}
        assert "3 outranked" in next(each["detail"] for each in listing["backends"] if each["name"] == "cuda")
        assert machine.dry_run("-n", "2")["env"]["CUDA_VISIBLE_DEVICES"] == "1,2"

    def test_ixsmi_installed_as_nvidia_smi_is_not_reported_as_a_broken_nvidia_driver(self, machine):
        machine.add_tool("nvidia-smi -q -x", report(*CHIPS))
        assert machine.backend("cuda")["status"] == "absent"

    @pytest.mark.parametrize(("backend", "mask"), [("nvidia", "0"), ("CoreX", "2")])
    def test_on_a_mixed_host_the_leases_vendor_gets_the_variable(self, machine, backend, mask):
        machine.add_tool("ixsmi", table(*CHIPS))
        add_nvidia_smi(machine, chip(0x80, name="Tesla T4"))
        assert machine.dry_run("--backend", backend)["env"]["CUDA_VISIBLE_DEVICES"] == mask
