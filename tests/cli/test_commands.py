"""Commands that come from the entry-point group `hwlease.commands`."""

import pytest

from acme import install_plugin

GREET = '''
"""Greet somebody.

This second paragraph belongs to the command's own help.
"""
import atexit, hwlease

EXAMPLE = "hwlease greet ada"
TAKES_COMMAND = True
open("imported", "w").close()
print("noise at import")

def configure(parser):
    parser.add_argument("who")

def execute(args):
    if args.who == "nobody":
        raise hwlease.Unsatisfiable("nobody is here")
    atexit.register(print, "goodbye")
    print("hello", args.who, args.command)
    return 7
'''
SOUND = '"""A command."""\ndef configure(parser): pass\ndef execute(args): print("theirs")\n'


def install_command(machine, name, source, distribution=None):
    install_plugin(machine, name, source, distribution, group="hwlease.commands")


def test_a_third_partys_command_runs_and_exits_like_any_python_program(sim):
    install_command(sim, "greet", GREET)
    done = sim.hwlease("greet", "ada", "--", "a", "--b")
    assert (done.returncode, done.stdout) == (7, "hello ada ['a', '--b']\ngoodbye\n")
    done = sim.hwlease("greet", "nobody")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (69, "hwlease: nobody is here")


def test_a_command_is_imported_only_to_run_it_or_for_help(sim):
    install_command(sim, "greet", GREET)
    for arguments in (["run", "--", "true"], ["history"], ["help", "batch"], ["misspelled"]):
        sim.hwlease(*arguments)
    assert not (sim.folder / "imported").exists()
    overview = sim.hwlease("--help").stdout
    assert "  greet           Greet somebody.\n" in overview
    assert "second paragraph" not in overview
    assert max(map(len, overview.splitlines())) < 80


@pytest.mark.parametrize("name", ["run", "batch", "greet"])
def test_help_with_a_name_shows_that_commands_help(sim, name):
    install_command(sim, "greet", GREET)
    done = sim.hwlease("help", name)
    assert (done.returncode, done.stdout) == (0, sim.hwlease(name, "--help").stdout)
    assert done.stdout.startswith(f"usage: hwlease {name}")


def test_an_unknown_command_lists_the_known_ones(sim):
    install_command(sim, "greet", GREET)
    for arguments in (["gret"], ["help", "gret"]):
        done = sim.hwlease(*arguments)
        assert done.returncode == 2
        assert "run, ls" in done.stderr and "greet" in done.stderr


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import missing_library", "missing_library"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("def configure(parser): pass", "no attribute 'execute'"),
        (SOUND + "def configure(parser): 1 / 0", "ZeroDivisionError"),
        (SOUND + "def execute(args): 1 / 0", "ZeroDivisionError"),
        (SOUND + "def execute(args): return 'fine'", "not an exit status"),
    ],
)
def test_a_broken_command_costs_only_itself(sim, source, cause):
    install_command(sim, "bad", source)
    done = sim.hwlease("bad")
    assert done.returncode == 125
    [message] = done.stderr.splitlines()
    assert cause in message and "plug_bad" in message
    overview = sim.ask("--help")
    assert (overview.returncode, overview.stderr) == (0, "")
    assert "  bad  " in overview.stdout and "  history  " in overview.stdout
    assert sim.ask("history").returncode == 0


@pytest.mark.parametrize(("statement", "status"), [("pass", 0), ("raise SystemExit('it failed')", 1)])
def test_other_ways_in_which_a_command_ends(sim, statement, status):
    install_command(sim, "brief", f"{SOUND}def execute(args): {statement}")
    assert sim.hwlease("brief").returncode == status


@pytest.mark.parametrize("name", ["ls", "history"])
def test_a_third_party_cannot_replace_a_shipped_command(sim, name):
    install_command(sim, name, SOUND)
    assert sim.json(name, "--json")["schema"] == 1


def test_two_third_parties_with_one_name_are_both_named(sim):
    for distribution in ("first", "second"):
        install_command(sim, "greet", SOUND, distribution)
    done = sim.hwlease("greet")
    assert done.returncode == 125
    assert "first and second" in done.stderr
