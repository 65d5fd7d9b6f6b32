"""Telling a line that only prepares its own shell, as at the top of a script, from a job."""

from __future__ import annotations

import re
from typing import Literal

from hwlease.features.batch.shell import without_comment, without_quotes

_BUILTINS = "export|unset|set|shopt|umask|alias|declare|readonly"
_MANAGERS = "conda|mamba|micromamba|module|spack"
BEGINNING = rf"(?:cd|pushd|ulimit|source|{_BUILTINS}|{_MANAGERS})(?![^\s;])|\.\s|\w+\+?="
"""A pattern for how every such line begins."""

_LETTER = r"""[^\s;&|<>()'"`]"""
_WORD = rf"(?:\s+{_LETTER}+)"
_ASSIGNMENT = rf"[A-Za-z_]\w*\+?=(?:\([^()]*\)|{_LETTER}*)"
_BEGINNING = re.compile(BEGINNING)
_PLAINLY_A_JOB = re.compile(
    rf"(?:\w+=[\w./,-]* |(?:cd|source|\.|conda activate) [\w./~$-]+ && )+(?!{BEGINNING}|exit\b)[A-Za-z./]"
)
"""The usual ways in which a job begins with a setting. It only saves time."""
_SETTING = re.compile(
    rf"{_ASSIGNMENT}(?:\s+{_ASSIGNMENT})*"
    rf"|(?:cd|pushd|exit){_WORD}*"  # `exit`, for `cd runs || exit 1`
    rf"|(?:{_BUILTINS}|source|\.)(?!\s+-p\b){_WORD}+"
    rf"|ulimit{_WORD}*\s+(?!-){_LETTER}+"
    rf"|(?:{_MANAGERS})\s+(?:activate|deactivate|load|unload|add|purge|swap|switch|use){_WORD}*"
)
_SEPARATOR = re.compile(r";|&&|\|\|")
_SILENCING = re.compile(r"[12&]?> ?/dev/null|2>&1")
_INNERMOST_SUBSTITUTION = re.compile(r"\$\(\([^()]*\)\)|\$\(([^()]*)\)|`([^`]*)`")
_DEEPEST_NESTING = 8
_ONLY_PRINTS = re.compile(
    r"\s*(?:(?:date|pwd|cd|dirname|basename|realpath|readlink|hostname|nproc|whoami|id|uname|which"
    r"|echo|printf|cat|expr|seq|git rev-parse|conda info)(?:\s[^|&<>]*)?)?"
)
_SOURCED = re.compile(r"(?:^|[;&|])\s*(?:source|\.)\s+([^\s;&|]+)")
_FILE_OF_SETTINGS = re.compile(
    r"""(?:.*/|["'])?(?:activate|conda|modules|\.?(?:set_?)?(?:env|vars)|\.\w+rc|\.?(?:bash_)?profile)"""
    r"""(?:\.\w*sh)?["']?"""
)


def only_a_setting(text: str) -> Literal["certainly", "perhaps"] | None:
    """`perhaps` if it also runs something unknown, which may be the job: `source train.sh`, `A=$(train)`."""
    if not _BEGINNING.match(text) or _PLAINLY_A_JOB.match(text):
        return None
    flat, substituted = _without_substitutions(_SILENCING.sub("", without_comment(text)))
    if not _consists_of(_SETTING, without_quotes(flat)):
        return None
    idle = all(_consists_of(_ONLY_PRINTS, command) for command in substituted)
    return (
        "certainly" if idle and all(map(_FILE_OF_SETTINGS.fullmatch, _SOURCED.findall(flat))) else "perhaps"
    )


def _consists_of(pattern: re.Pattern[str], text: str) -> bool:
    return all(map(pattern.fullmatch, filter(None, map(str.strip, _SEPARATOR.split(text)))))


def _without_substitutions(text: str) -> tuple[str, list[str]]:
    """The text with `_` for each `$(...)`, and the commands that those hold."""
    commands: list[str] = []
    for _ in range(_DEEPEST_NESTING):
        if not (found := _INNERMOST_SUBSTITUTION.findall(text)):
            break
        commands += map("".join, found)
        text = _INNERMOST_SUBSTITUTION.sub("_", text)
    return text, commands
