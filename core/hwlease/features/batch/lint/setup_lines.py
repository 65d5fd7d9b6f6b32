"""Finding a line that does nothing but set up its shell, such as `cd runs` or `export SEED=1`.

This module calls such a command a *setting*. Each line has its own shell, so a setting alone has no effect.
"""

from __future__ import annotations

import re

_BUILTINS = "export|unset|set|shopt|umask|alias|declare|readonly"
_ENVIRONMENT_TOOLS = "conda|mamba|micromamba|module|spack"

# Every line of settings, such as `cd runs`, matches this pattern. So do some jobs, such as `SEED=1 train`.
SETTING_START = re.compile(
    rf"(?:cd|pushd|mkdir|ulimit|source|{_BUILTINS}|{_ENVIRONMENT_TOOLS})(?![^\s;])|\.\s|\w+\+?="
)
# This is a shell word with no operator in it: `runs/a`, but not `>log`.
_WORD = r"[^\s;&|<>()]+"
# This assigns a word or nothing: `A=1`, `A+=1`, `A=`.
_ASSIGNMENT = rf"[A-Za-z_]\w*\+?=(?:{_WORD})?"
_SETTING = re.compile(
    rf"""{_ASSIGNMENT}(?:\s+{_ASSIGNMENT})*               # A=1 B=2
    | (?:cd|pushd|exit)(?:\s+{_WORD})*                    # either half of `cd runs || exit 1`
    | (?:{_BUILTINS}|source|\.)(?!\s+-p\b)(?:\s+{_WORD})+ # `export A=1`, but `export -p` prints
    | ulimit(?:\s+{_WORD})*\s+(?!-){_WORD}                # `ulimit -n 4096`, but `ulimit -n` prints
    | (?:{_ENVIRONMENT_TOOLS})\s+                         # `conda activate x`, but `conda run` is a job
      (?:activate|deactivate|load|unload|add|purge|swap|switch|use)(?:\s+{_WORD})*
    """,
    re.VERBOSE,
)
# These separate the commands of `cd runs || exit 1; A=1 && B=2`.
_SEPARATOR = re.compile(r";|&&|\|\|")
# These redirections only discard output, so `module load cuda 2>/dev/null` still counts as a setting.
_SILENCING = re.compile(r"[12&]?> ?/dev/null|2>&1")


def lost_setting(text: str, masked: str) -> str | None:
    """Return the cause and the fix if a line has nothing but settings, or None if it has a job.

    `masked` is the line as `Quoting.mask` returns it.
    """
    if not SETTING_START.match(masked):
        return None
    commands = [part.strip() for part in _SEPARATOR.split(_SILENCING.sub("", masked)) if part.strip()]
    # `mkdir runs` alone is a job, but `mkdir runs && cd runs` is meant to set up the lines after it.
    if any(command.startswith(("cd ", "pushd ")) for command in commands):
        commands = [command for command in commands if not command.startswith("mkdir ")]
    if not commands or not all(map(_SETTING.fullmatch, commands)):
        return None
    problem = (
        "it would not affect other lines, as each has a shell of its own; "
        "do it before `hwlease batch`, or put it before each command with &&"
    )
    if any(command.split()[0] in ("source", ".") for command in commands):
        return f"{problem}; if the script is itself the job, write `bash SCRIPT`"
    if re.search(r"\$\((?!\()|`", text):
        return f"{problem}; if the command inside it is the job, write that command alone"
    return problem
