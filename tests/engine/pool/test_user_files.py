"""Where the history, the caches and the store go, and their modes, for unusual users and umasks."""

import os
import pwd
import stat

import pytest

import hwlease
from hwlease._base.cache import Cache
from hwlease.engine.jobs import history

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to other users")
USER = 60001


def write_files(environ):
    Cache(environ, "answer").save(42)
    if path := history.history_path(environ):
        history.append(path, hwlease.Report(command=("true",)))


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def users_home(tmp_path, monkeypatch):
    """Another user's home. This user's own is `own` beside it."""
    entry = pwd.struct_passwd(("root", "x", 0, 0, "", str(tmp_path / "own"), "/bin/sh"))
    monkeypatch.setattr(pwd, "getpwuid", lambda _: entry)
    (home := tmp_path / "home").mkdir()
    os.chown(home, USER, USER)
    return home


@as_root
@pytest.mark.parametrize("variables", [["HOME"], ["HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"]], ids=len)
def test_root_with_a_users_variables_writes_in_its_own_home(users_home, variables):
    write_files(dict.fromkeys(variables, str(users_home)))
    assert not list(users_home.iterdir())
    assert files_under(users_home.with_name("own")) == [
        ".cache/hwlease/answer.json",
        ".local/state/hwlease/history.jsonl",
    ]


@as_root
def test_a_history_that_root_creates_in_a_users_folder_is_that_users(users_home):
    write_files({"HWLEASE_HISTORY": f"{users_home}/logs/jobs.jsonl"})
    assert [path.stat().st_uid for path in users_home.rglob("*")] == [USER, USER]


@pytest.mark.parametrize("environ", [{}, {"HOME": ""}, {"HOME": "~"}, {"HWLEASE_HISTORY": "~/jobs"}], ids=str)
def test_a_user_without_a_home_writes_nothing_in_the_working_folder(environ, tmp_path, monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.chdir(tmp_path)
    write_files(environ)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("umask", [0o000, 0o077, 0o777], ids=oct)
def test_modes_do_not_depend_on_the_umask(sim, umask):
    env = {"HWLEASE_DIR": f"{sim.folder}/a/b/store", "XDG_STATE_HOME": f"{sim.folder}/c"}
    done = sim.hwlease("run", "-q", "--", "true", env=env | {"HWLEASE_HISTORY": ""}, umask=umask)
    assert (done.returncode, done.stderr) == (0, "")
    wanted = {"a": 0o755, "a/b": 0o755, "a/b/store": 0o1777, "c": 0o700, "c/hwlease/history.jsonl": 0o600}
    assert {path: stat.S_IMODE((sim.folder / path).stat().st_mode) for path in wanted} == wanted
