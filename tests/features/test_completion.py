"""`hwlease completion`, tried by pressing Tab in a real bash and a real zsh."""

import os
import pty
import re
import select
import shutil

import pytest

from acme import install_plugin
from support import PATIENCE_S

COMMAND = '''
"""Draw 100% of a `touch ran` [chart]: it's $(touch ran)."""
def configure(parser):
    drawing = parser.add_subparsers().add_parser("bars", help="as bars")
    drawing.add_argument("--colour", choices=["crimson", "$(touch ran)"], metavar='R:"G')
def execute(args): pass
'''
PLUGIN = """
import hwlease
@hwlease.hookimpl
def hwlease_add_options(parser):
    parser.add_argument("--notify-by-mail", metavar="FILE")
"""
BAD_HELP = "def configure(parser): parser.add_argument('-x', help='50%')\nexecute = print"
# Each line is typed up to its bar, and the shell must add what follows the bar.
LINES = [
    "hwlease hist|ory",
    "hwlease help compl|etion",
    "hwlease run -n 2 --time-l|imit",
    "hwlease run --allow unh|ealthy",
    "hwlease batch --resume job|s.txt",
    "hwlease batch --memory=20G --device cuda:0 --grid a=1 job|s.txt",
    "hwlease run --report=job|s.txt",
    "hwlease batch --logs jo|urnal",
    "hwlease batch --notify|-by-mail",
    "hwlease run --notify-by-mail job|s.txt",
    "hwlease chart ba|rs",
    "hwlease chart bars --colour c|rimson",
    "hwlease run -n 2 -- setsi|d",
    "hwlease run -- unknown-program -x job|s.txt",
]
SHELLS = {
    "bash": (["--norc", "--noprofile"], 'eval "$(hwlease completion bash)"'),
    "zsh": (["-f"], "path+=(/usr/bin /bin); source <(hwlease completion zsh)"),
}


def read_until(terminal, pattern):
    seen = b""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], PATIENCE_S)[0], seen
        seen += os.read(terminal, 4096)
    return found


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_values_and_the_jobs_command(machine, shell):
    if not (program := shutil.which(shell)):
        pytest.skip(f"needs {shell}")
    for name, source in ("chart", COMMAND), ("broken", "def ("), ("bad-help", BAD_HELP):
        install_plugin(machine, name.replace("-", "_"), source, group="hwlease.commands")
    install_plugin(machine, "mail", PLUGIN)
    (machine.folder / "jobs.txt").touch()
    (machine.folder / "journal").mkdir()
    flags, setup = SHELLS[shell]
    terminal, inside = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
    machine.start([program, *flags, "-i"], env={"TERM": "xterm", "HOME": str(machine.folder)}, **streams)
    try:
        # From now on `hwlease` only prints the line that the shell has completed.
        os.write(terminal, f'{setup}; hwlease() {{ echo "<$((1+1)) hwlease $*>"; }}; hwlease\n'.encode())
        read_until(terminal, rb"<2 hwlease >")
        completed = []
        for line in LINES:
            os.write(terminal, f"{line.partition('|')[0]}\t\n".encode())
            completed.append(read_until(terminal, rb"<2 (.*?)/?>")[1].decode())
    finally:
        os.close(terminal)
        os.close(inside)
    assert completed == [line.replace("|", "") for line in LINES]
    assert not (machine.folder / "ran").exists()
