"""A real Slurm of one node, inside a namespace that has only loopback."""

import os
import re
import shutil

import pytest

from support import until

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
PROGRAMS = ("munged", "slurmctld", "slurmd", "srun", "sinfo", "squeue", "scontrol")

needs_slurm = pytest.mark.skipif(
    os.geteuid() or not all(shutil.which(name, path=PATH) for name in PROGRAMS),
    reason="needs root, and Slurm (Debian's slurmctld, slurmd, slurm-client and munge)",
)

SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
{gres_types}
NodeName=localhost NodeAddr=127.0.0.1 {topology} {gres}
PartitionName=all Nodes=localhost Default=YES
"""

# The empty /run and /sys/fs/cgroup keep the daemons away from the host's munge, systemd and cgroups. Slurm's
# name look-ups fail unless an interface has an address besides 127.0.0.1.
PREPARE = """
mount -t tmpfs -o mode=755 none /run
mount -t tmpfs none /sys/fs/cgroup
ip address add 127.0.0.2/8 dev lo
mkdir -p /run/munge /run/slurm/state /run/slurm/spool
(umask 077; head -c 128 /dev/urandom > /run/munge/key)
munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
"""


class Slurm:
    """Starts Slurm with a gres.conf, and with what that file's comments ask for in slurm.conf.

    The node has two sockets of four cores with two threads each, which hwloc makes up for it.
    """

    def __init__(self, namespace, machine, gres_conf):
        self._machine, folder = machine, machine.folder
        self._enter = namespace.enter
        machine.environ["PATH"] += os.pathsep + PATH
        machine.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        settings = SETTINGS.format(
            folder=folder,
            gres_types=re.search(r"GresTypes=\S+", gres_conf)[0],
            gres=re.search(r" (Gres=\S+)", gres_conf)[1],
            topology=re.search(r"Sockets=\d+ CoresPerSocket=\d+", gres_conf)[0] + " ThreadsPerCore=2",
        )
        (folder / "slurm.conf").write_text(settings)
        (folder / "gres.conf").write_text(gres_conf)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        self.run("sh", "-ec", PREPARE)
        hwloc = {"HWLOC_SYNTHETIC": "pack:2 core:4 pu:2(indexes=2*8:1*2)"}
        daemons = [machine.start([*self._enter, name, "-D"], env=hwloc) for name in ("slurmctld", "slurmd")]

        def is_up():
            assert all(daemon.poll() is None for daemon in daemons), self.logs()
            state = machine.execute([*self._enter, "sinfo", "--noheader", "--format=%T"]).stdout.strip()
            assert not state.startswith(("inval", "drain")), self.logs()
            return state == "idle"

        until(is_up, "Slurm's node")

    def run(self, *command):
        """Run a command in the namespace, and return its output. It must succeed."""
        done = self._machine.execute([*self._enter, *command])
        assert done.returncode == 0, f"{done.stdout}{done.stderr}{self.logs()}"
        return done.stdout

    def start(self, *command):
        return self._machine.start([*self._enter, *command])

    def logs(self):
        return "".join(log.read_text() for log in self._machine.folder.glob("slurm*d.log"))
