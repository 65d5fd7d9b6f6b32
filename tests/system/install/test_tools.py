"""pipx and uv install hwlease in an environment of its own, which must not leak into its jobs."""

import sys

import pytest

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

PIPX, UV = ([sys.executable, "-m", tool] for tool in ("pipx", "uv"))
RECIPES = {
    "pipx on pip": [
        [*PIPX, "install", "--backend", "pip", "."],
        [*PIPX, "inject", "hwlease", "./plugins/cuda"],
    ],
    "pipx on uv": [
        [*PIPX, "install", "--backend", "uv", "."],
        [*PIPX, "inject", "hwlease", "./plugins/cuda"],
    ],
    "uv tool": [[*UV, "tool", "install", ".", "--with", "./plugins/cuda"]],
}
WHOSE_PYTHON = "import os, sys; print(sys.prefix, sys.path, os.environ['PATH'], os.getenv('VIRTUAL_ENV'))"


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_job_has_the_users_own_path_and_python(user, clone, recipe):
    for command in RECIPES[recipe]:
        user.run(*command, cwd=clone)
    user.make_venv()
    user.check(["cuda"])
    assert user.run("sh", "-c", "command -v hwlease") == f"{user.home}/.local/bin/hwlease\n"
    job = ["python", "-c", WHOSE_PYTHON]
    seen = user.run("hwlease", "run", "--", *job, HWLEASE_SIMULATE="4")
    assert seen == user.run(*job)
    assert seen.startswith(f"{user.home}/venv ")
