"""`limits.toml`: what it does to requests, and what a mistake in it costs."""

import os
import time

import pytest

import hwlease
import hwlease_lab
from hwlease import Request, toolkit
from hwlease_lab.limits_file import TEMPLATE, read_limits
from users import ADA, BOB, needs_users

HOUR = 3600
ME = toolkit.user_name(os.geteuid())


@pytest.fixture
def limits(lab):
    """`limits(text)` saves the file, and returns its tables and the warnings about it."""

    def save(text):
        (lab.folder / "limits.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        warnings = []
        return read_limits(str(lab.folder), warnings.append), warnings

    return save


def adjusted(request):
    return hwlease_lab.hwlease_adjust_request(hwlease.Host(), request) or request


@pytest.mark.parametrize(
    ("text", "asked_s", "given_s"),
    [
        (TEMPLATE, None, None),
        ('default_time_limit = "2h"', None, 2 * HOUR),
        ('default_time_limit = "2h"', 9 * HOUR, 9 * HOUR),
        ('max_time_limit = "3 hours"', None, 3 * HOUR),
        ("max_time_limit = 10800", 3 * HOUR, 3 * HOUR),
        ("max_time_limit = 03:00:00", None, 3 * HOUR),
        (f'default_time_limit = "2h"\n[users."{ME}"]\nmax_time_limit = "1h"', None, HOUR),
        (f'max_time_limit = "1h"\n[users.{os.geteuid()}]\nmax_time_limit = "none"', None, None),
        ('[users.another]\nmax_time_limit = "1h"', None, None),
    ],
)
def test_time_limits(limits, text, asked_s, given_s):
    assert limits(text)[1] == []
    assert adjusted(Request(time_limit_s=asked_s)).time_limit_s == given_s


@pytest.mark.parametrize(
    ("request_", "refusal"),
    [
        (Request(3), "at most 2 devices in one request, not 3"),
        (Request(None, ("0", "1", "2")), "at most 2 devices in one request, not 3"),
        (Request(None, ("0", "1", "2"), exclude=("1",)), None),
        (Request(2, ("0", "1", "2")), None),
        (Request(time_limit_s=49.5 * HOUR + 1), "at most a time limit of 2d1h30m, not 2d1h30m1s"),
    ],
)
def test_asking_for_more_is_refused(limits, request_, refusal):
    limits('max_devices = 2\nmax_time_limit = "49.5h"')
    if refusal:
        with pytest.raises(hwlease.Unsatisfiable, match=refusal):
            adjusted(request_)
    else:
        assert adjusted(request_).devices == request_.devices


def test_a_nested_lease_keeps_its_parents_deadline_but_a_stale_id_gets_the_default(limits, monkeypatch):
    def hours_of_a_plain_request():
        with hwlease.Pool().acquire() as lease:
            return round((lease.until.timestamp() - time.time()) / HOUR)

    limits('default_time_limit = "1h"\nmax_time_limit = "9h"')
    with hwlease.Pool().acquire(time_limit="5h") as parent:
        monkeypatch.setenv("HWLEASE_ID", parent.id)
        assert hours_of_a_plain_request() == 5
    assert hours_of_a_plain_request() == 1


SAMPLE = '# Café\nmax_devices = 2\n\n[users.ada.lovelace]\nmax_time_limit = "1h"\n'


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE,
        SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r").encode("cp1252"),
        SAMPLE.replace("max_devices = 2", '\tMax-Devices="2"  # Two.').rstrip(),
        SAMPLE.replace("ada.lovelace", '"ada.lovelace"').replace(" = ", "\xa0=\xa0"),
        SAMPLE.replace('"1h"', "\u201c1h\u201d"),
    ],
)
def test_the_file_is_read_as_people_save_it(limits, saved):
    assert limits(saved) == ({None: {"max_devices": 2}, "ada.lovelace": {"max_time_limit": HOUR}}, [])


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        ("max_time_limit = 2d", "line 2 ('max_time_limit = 2d') is ignored: write a setting as in"),
        ('max_time_limit = "soon"', "'soon' is not a duration; write `90s`"),
        ("max_time_limit = 24", 'has no unit; write "24h"'),
        ("max_time_limit = 0", 'write "none" for no limit'),
        ("max_time_limit = true", "write a duration in quotes"),
        ('max_time = "2d"', "did you mean max_time_limit?"),
        ("max_devices = 2", "is set twice"),
        ("[users.bob]\nmax_devices = -1", "users.bob.max_devices is ignored: -1 is not a number of devices"),
        ("[users.bob\nmax_devices = 8", "line 2 ('[users.bob') and its settings are ignored"),
        ("users.bob]\nmax_devices = 8", "and its settings are ignored"),
        ("[user.bob]\nmax_devices = 8", "under [users.NAME] for one user"),
    ],
)
def test_a_mistake_is_named_and_the_other_settings_hold(limits, mistake, fix):
    tables, [warning] = limits(f"max_devices = 2\n{mistake}\n[users.ada]\nmax_devices = 3\n")
    assert fix in warning
    assert tables == {None: {"max_devices": 2}, "ada": {"max_devices": 3}}


def test_a_file_that_cannot_be_used_is_named(lab, limits):
    assert "save it as UTF-8" in limits(SAMPLE.encode("utf-16"))[1][0]
    assert "at most 1 MiB" in limits("#" * (2 << 20))[1][0]
    assert "has 90 more mistakes" in limits("?\n" * 100)[1][-1]
    assert "is cut to max_time_limit" in limits('default_time_limit = "2h"\nmax_time_limit = "1h"')[1][0]
    (lab.folder / "limits.toml").unlink()
    os.mkfifo(lab.folder / "limits.toml", 0o644)
    assert "not a regular file" in lab("init").err


@needs_users
def test_each_user_has_their_own_limits_which_only_root_sets(lab, limits):
    limits(f'max_devices = 1\ndefault_time_limit = "0.05s"\nmax_time = 1\n[users.{ADA}]\nmax_devices = 2\n')
    stopped = lab.as_user(ADA, "run", "-n", "2", "--", "sleep", "60")
    assert stopped.returncode == 124 and "did you mean max_time_limit?" in stopped.stderr
    assert "; its time limit ends at 20" in stopped.stderr
    refused = lab.as_user(BOB, "run", "-n", "2", "--", "true")
    assert refused.returncode == 69 and f"{BOB} may ask for at most 1 device" in refused.stderr
    os.chown(lab.folder / "limits.toml", ADA, ADA)
    unlimited = lab.as_user(BOB, "run", "-n", "2", "--", "true")
    assert unlimited.returncode == 0 and f"limits.toml is ignored, because {ADA} owns it" in unlimited.stderr
