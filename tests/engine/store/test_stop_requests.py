"""Who and why in a stop request, and what other users can do to that."""

import json
import os
from pathlib import Path

import pytest

from hwlease.engine.store import record_folders
from hwlease.engine.store.directory import Store, user_name
from hwlease.engine.store.stop_requests import StopRequest, place_stop_request, read_stop_request
from users import EVE, needs_users

JOB, ME = "0123456789ab", user_name(os.geteuid())


@pytest.fixture
def store():
    store = Store(os.environ)
    store.create()
    return store


@pytest.fixture
def path(store):
    return Path(store.path, f"stop1.{JOB}")


@pytest.mark.parametrize(
    ("typed", "reason"),
    [("", None), (" a\r\n\tb ", "a b"), ("\x1b[2J\udcff", r"\x1b[2J\udcff"), ("😀" * 500, "😀" * 500)],
    ids=["empty", "spaces", "unprintable", "longest"],
)
def test_a_reason_arrives_as_one_printable_line_that_takes_no_room(store, path, typed, reason):
    place_stop_request(store, JOB, os.geteuid(), StopRequest.of_this_user(typed))
    assert read_stop_request(store, JOB) == (ME, reason)
    assert path.stat().st_mode & 0o077 == 0 and not any(each.stat().st_size for each in path.iterdir())
    store.forget_stop(JOB)
    assert store.listing() == ["format1"]


def test_the_first_request_stands(store):
    for reason in ("first", "second"):
        place_stop_request(store, JOB, os.geteuid(), StopRequest(ME, reason))
    assert read_stop_request(store, JOB).reason == "first"


@pytest.mark.parametrize(
    ("fields", "mode"),
    [
        ({"id": JOB, "by": "admin", "reason": "forged"}, 0o777),
        ({"id": "another job's", "by": "admin", "reason": "moved"}, 0o700),
        ({"id": JOB, "by": ["admin"], "reason": "\x1b[2J"}, 0o700),
        ({"id": JOB, "by": "", "reason": "x" * 501}, 0o700),
        ([], 0o700),
    ],
)
def test_doubtful_contents_are_dropped_and_the_request_is_obeyed(store, path, fields, mode):
    record_folders.write(str(path), json.dumps(fields), is_private=True)
    path.chmod(mode)
    assert read_stop_request(store, JOB) == (ME, None)


@needs_users
def test_a_third_users_request_is_not_obeyed(store):
    place_stop_request(store, JOB, EVE, StopRequest("root", "forged"))
    assert read_stop_request(store, JOB) is None
