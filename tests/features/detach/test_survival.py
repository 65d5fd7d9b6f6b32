"""The warnings about what would end a detached job early."""

import pytest

from hwlease.cli.detaching import survival
from hwlease.host import Host

SESSION = "0::/user.slice/user-1000.slice/session-4.scope"
USER_MANAGER = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/run-r1.scope"
MAIN, DROP_IN = "/etc/systemd/logind.conf", "/systemd/logind.conf.d/50-site.conf"
KILLS = "[Login]\nKillUserProcesses=yes\n"


@pytest.mark.parametrize(
    ("cgroup", "files", "advice"),
    [
        (SESSION, {}, None),
        (SESSION, {MAIN: KILLS}, "enable-linger` once, and submit jobs with `systemd-run"),
        (SESSION, {MAIN: KILLS, "/var/lib/systemd/linger/ada": ""}, "; submit jobs with `systemd-run"),
        (SESSION, {MAIN: "[Login]\n#KillUserProcesses=no\n"}, None),
        (SESSION, {"/usr/lib/systemd/logind.conf": "[Login]\n#KillUserProcesses=yes\n"}, "systemd-run"),
        (SESSION, {MAIN: "[Login]\r\n KillUserProcesses = True \r\n"}, "systemd-run"),
        (SESSION, {MAIN: KILLS + "KillExcludeUsers=ada\nKillExcludeUsers=bob"}, None),
        (SESSION, {MAIN: KILLS + "KillExcludeUsers=ada\nKillExcludeUsers="}, "systemd-run"),
        (SESSION, {MAIN: KILLS + "KillOnlyUsers=bob"}, None),
        (SESSION, {MAIN: "KillUserProcesses=no\nKillOnlyUsers=bob ada"}, "systemd-run"),
        (SESSION, {MAIN: "KillUserProcesses=no", "/usr/lib" + DROP_IN: KILLS}, "systemd-run"),
        (SESSION, {"/usr/lib" + DROP_IN: KILLS, "/etc" + DROP_IN: ""}, None),
        ("0::/system.slice/cron.service", {MAIN: KILLS}, None),
        (USER_MANAGER, {}, "run `loginctl enable-linger`"),
        (USER_MANAGER, {MAIN: KILLS, "/var/lib/systemd/linger/ada": ""}, None),
    ],
)
def test_a_user_is_warned_if_systemd_kills_the_job_at_logout(machine, monkeypatch, cgroup, files, advice):
    monkeypatch.setattr(survival, "user_name", lambda _: "ada")
    monkeypatch.setattr(survival, "ancestors", lambda _: ())
    for path, text in {"/proc/self/cgroup": cgroup, **files}.items():
        machine.add_file(path, text)
    warnings = list(survival.survival_warnings(Host(machine.environ)))
    assert [advice in each for each in warnings] == ([True] if advice else [])


def test_the_warnings_are_printed_at_submission_even_when_quiet(jobs, sim):
    sim.add_file(MAIN, KILLS + "KillExcludeUsers=\n")
    done = sim.hwlease("run", "-q", "--", "sh", "-c", "hwlease wait $(hwlease run -dq -- true)")
    inside_a_job, at_logout = done.stderr.splitlines()
    assert done.returncode == 0 and "inside another job" in inside_a_job and "KillUserProcesses" in at_logout
