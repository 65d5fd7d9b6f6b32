"""Finding a line that only sets up its own shell, as the first lines of a script do, and so is no job."""

from __future__ import annotations

import re
from typing import Literal

from hwlease.features.batch.shell import open_quote, without_comment, without_quotes

_BUILTINS = "export|unset|set|shopt|umask|alias|declare|readonly"
_ENVIRONMENT_TOOLS = "conda|mamba|micromamba|module|spack"

# Every setting begins like this, and so do some jobs: `cd runs`, `. env.sh`, `SEED=1 train`.
SETTING_START = re.compile(
    rf"(?:cd|pushd|ulimit|source|{_BUILTINS}|{_ENVIRONMENT_TOOLS})(?![^\s;])|\.\s|\w+\+?="
)
# This is a shell word with no operator in it: `runs/a`, but not `>log`.
_WORD = r"""[^\s;&|<>()'"`]+"""
# This assigns a word, an array or nothing: `A=1`, `A+=(1 2)`, `A=`. An array's closing parenthesis is
# optional, because `_SUBSTITUTION` may have cut it off.
_ASSIGNMENT = rf"[A-Za-z_]\w*\+?=(?:\([^()]*\)?|{_WORD})?"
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
# These leave a setting a setting: the redirection in `module load cuda 2>/dev/null`, and the arithmetic in
# `N=$((1 + 2))`.
_WITHOUT_EFFECT = re.compile(r"[12&]?> ?/dev/null|2>&1|(?<=\$)\(\([^()]*\)\)")
# This matches the substitution in `D=$(date)`, or its form with backquotes. One with parentheses inside, as
# in `cd $(dirname $(pwd))`, is taken to reach to the end of the line.
_SUBSTITUTION = re.compile(r"`[^`]*`|\$\((?:[^()]*\)|.*)")


def only_a_setting(text: str) -> Literal["certainly", "perhaps"] | None:
    """Say whether a line has nothing but settings, or return None if it has a job.

    The answer is `perhaps` if a setting runs something that may be the job, as `source train.sh` and
    `LOSS=$(train)` do.
    """
    if not SETTING_START.match(text):
        return None
    text, substitutions = _SUBSTITUTION.subn("_", _WITHOUT_EFFECT.sub("", without_comment(text)))
    if substitutions and (quote := open_quote(text)):
        text += quote  # The closing quote was cut off with the end of the line.
    commands = [part.strip() for part in _SEPARATOR.split(without_quotes(text)) if part.strip()]
    if not all(map(_SETTING.fullmatch, commands)):
        return None
    reads_a_script = any(command.split()[0] in ("source", ".") for command in commands)
    return "perhaps" if substitutions or reads_a_script else "certainly"
