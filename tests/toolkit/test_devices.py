"""Tests of which processes make a device busy, and of the warning about ECC errors."""

import pytest

from hwlease import Device
from hwlease.framework.devices import why_busy
from hwlease.toolkit import Process, warn_of_ecc, with_processes

CARD = Device(index=0, name="X1", memory_used_mib=1500)


@pytest.mark.parametrize(
    "name", ["/usr/lib/xorg/Xorg -core :0", "gnome-shell", "/usr/sbin/lightdm-gtk-greeter", "ukui-kwin_x11"]
)
def test_a_desktop_and_its_memory_leave_a_card_free(name):
    card = with_processes(CARD, [Process(7, 900, name)])
    assert (card.pids, card.passive_pids, why_busy(card)) == ((7,), (7,), None)


@pytest.mark.parametrize("name", ["", "python Xorg", "/home/weston/train", "XGBoost", "swayback"])
def test_any_other_process_makes_a_card_busy(name):
    assert why_busy(with_processes(CARD, [Process(7, 1, name)])) == "in use by pid 7"


def test_a_process_of_unknown_size_has_no_memory_entry():
    card = with_processes(CARD, [Process(9), Process(7, 30, passive=True)])
    assert (card.pids, card.pid_memory_mib, card.idle_memory_mib) == ((7, 9), {7: 30}, 1054)


def test_only_errors_that_were_counted_are_warned_of(machine):
    for index, count in enumerate((None, 0, 3)):
        warn_of_ecc(machine, index, count)
    assert machine.remarks == ["device 2 has had uncorrected ECC errors since the driver loaded (3)"]
