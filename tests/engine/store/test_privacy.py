"""What other users can read of a job's command."""

import shlex
import stat

import pytest

from hwlease.engine.store.public_command import public_command
from support import HWLEASE, until


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("python train.py --token secret", "python train.py"),
        ("/opt/bin/python3.12 -u -X dev -Werror train.py secret", "/opt/bin/python3.12 train.py"),
        ("python -um pkg.train secret.py", "python -m pkg.train"),
        ("python -c 'login(\"secret\")' secret.py", "python"),
        ("python -ucsecret secret", "python"),
        ("python - secret", "python"),
        ("./train secret.py", "./train"),
        ("curl https://user:secret@host/x.py", "curl"),
        ("torchrun --rdzv-id secret train.py secret.py", "torchrun train.py"),
        ("torchrun -m pkg secret.py", "torchrun"),
        ("node -e secret", "node"),
        ("env A=secret 'B=two secret' nohup python train.py", "python train.py"),
        ("env -S 'A=secret python'", "env"),
        ("bash -eo pipefail job.sh -c secret", "bash job.sh"),
        ("bash -s secret", "bash"),
        ("bash -lc 'sh -c \"A=secret train secret\"' secret", "train"),
        ("'train --token secret'", "train"),
        ("python 'train.py --token secret'", "python train.py"),
        ("python -m 'pkg.train secret'", "python -m pkg.train"),
        ("python token=secret train.py", "python token"),
        ("python 'login(\"secret\")'", "python login"),
        ("bash 'curl -H secret host'", "bash curl"),
        ("'train secret /bin/python' secret", "train"),
    ],
)
def test_only_the_program_and_script_are_public_directly_and_in_a_shell_line(line, shown):
    assert public_command(tuple(shlex.split(line))) == tuple(shown.split())
    assert public_command(("/bin/bash", "-o", "pipefail", "-c", line)) == tuple(shown.split())


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (
            "A=secret B='x; secret' C=\"$D secret\" E=x\\ secret python train.py | tee secret",
            "python train.py",
        ),
        ("cd secret && export A=secret; B=secret\npython \\\n  'train.py' > secret", "python train.py"),
        ("A=$(echo secret) train", "sh"),
        ("A=`echo secret` train", "sh"),
        ("A=${B:-x secret} train", "sh"),
        ("A=(x secret) train", "sh"),
        ("A=$'x\\' secret' train", "sh"),
        ("A='x secret", "sh"),
        ("#secret", "sh"),
        ("python <<< secret", "python"),
    ],
)
def test_shell_syntax_never_makes_a_value_pass_for_a_program(line, shown):
    assert public_command(("sh", "-c", line)) == tuple(shown.split())


def test_arguments_are_in_no_public_file_even_after_a_kill_and_the_owner_sees_them(sim):
    store, command = sim.folder / "store", ["sh", "-c", "TOKEN=secret cat - secret"]

    def public_text():
        modes = {file: file.lstat().st_mode for file in store.glob("[lrp]*")}
        return "".join(
            file.read_text() for file, mode in modes.items() if mode & (stat.S_IRGRP | stat.S_IROTH)
        )

    jobs = []
    for count in "341":
        jobs.append(sim.start([HWLEASE, "run", "-n", count, "--", *command]))
        jobs[-1].stderr.readline()
    assert ("behind" in public_text(), "secret" in public_text()) == (True, False)
    # The keeper restores both files. The private one goes first, since it looks only for the record.
    for file in sorted(store.glob("*lease1.*"), reverse=True):
        file.unlink()
    until(
        lambda: (
            [each["command"] for part in ("leases", "waiting") for each in sim.status()[part]]
            == [command] * 3
        )
    )
    for waiter in jobs[1:]:
        waiter.kill()
        waiter.wait()
    assert "secret" not in public_text()
    jobs[0].communicate()
    assert not sim.status()["waiting"]
    assert [file.name for file in store.iterdir()] == ["format1"]
