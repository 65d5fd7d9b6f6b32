"""Warning the user if a detached job would be ended early, by systemd at logout or by an enclosing job.

The rules are those of logind.conf(5), and of `manager_shall_kill` in systemd's logind-core.c.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from hwlease._base.procfs import ancestors, own_pid, read_process
from hwlease.engine.pool import KEEPER_NAME, user_name
from hwlease.host import Host

_CONFIG_FOLDERS = ("/etc/systemd", "/run/systemd", "/usr/local/lib/systemd", "/usr/lib/systemd")
"""Where systemd looks for logind's settings. If two folders have a file of one name, the earlier wins."""
_TRUE = ("1", "yes", "y", "true", "t", "on")


def survival_warnings(host: Host) -> Iterator[str]:
    """Yield a line for each reason why a job that this process detaches may not run to its end."""
    parents = map(read_process, ancestors(own_pid()))
    if any(parent and parent.name == KEEPER_NAME for parent in parents):
        yield "the job was detached inside another job, and ends with it; end that job with `hwlease wait`"
    user, cgroups = user_name(os.geteuid()), host.read("/proc/self/cgroup") or ""
    lingers = host.exists(f"/var/lib/systemd/linger/{user}")
    if re.search(r"/user@\d+\.service/", cgroups):
        if not lingers:
            yield "systemd will end this job at your last logout; to keep it, run `loginctl enable-linger`"
    elif ".service" not in cgroups and _kills_at_logout(host, user):
        first = "" if lingers else "run `loginctl enable-linger` once, and "
        yield (
            "this host kills your processes when you log out (KillUserProcesses in logind.conf), and this "
            f"job with them; {first}submit jobs with `systemd-run --user --scope hwlease ...`"
        )


def _kills_at_logout(host: Host, user: str) -> bool:
    kills, lists = False, dict[str, list[str]]()
    for name, value in _settings(host):
        if name == "KillUserProcesses":
            kills = value.lower() in _TRUE
        else:
            # Each line adds to a list, and an empty value resets it.
            lists[name] = [*lists.get(name, ()), *value.split()] if value else []
    if user in lists.get("KillExcludeUsers", ["root"]):
        return False
    return user in only if (only := lists.get("KillOnlyUsers")) else kills


def _settings(host: Host) -> Iterator[tuple[str, str]]:
    """Yield the `Kill...` settings of logind.conf and its drop-ins. A later setting takes precedence."""
    main = next(filter(None, (host.read(f"{folder}/logind.conf") for folder in _CONFIG_FOLDERS)), "")
    # Each distribution chooses the default of KillUserProcesses when it builds systemd. The main file shows
    # that default as a commented-out line.
    yield from re.findall(r"^#(KillUserProcesses)=(\w+)$", main, re.M)[:1]
    drop_ins = {
        os.path.basename(path): path
        for folder in reversed(_CONFIG_FOLDERS)
        for path in host.find(f"{folder}/logind.conf.d", r".*\.conf")
    }
    for text in (main, *(host.read(drop_ins[name]) or "" for name in sorted(drop_ins))):
        for name, value in re.findall(r"^[ \t]*(Kill\w+)[ \t]*=(.*)", text, re.M):
            yield name, value.strip()
