"""The checks for lines that the shell would accept, but that would not do what their writer meant.

A line that is certainly wrong is refused, and one that may be a real job gets a warning. Syntax errors are
left to the shell: see `Shell.first_unparsable`.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from hwlease.features.batch.lint.setup_lines import SETTING_START, only_a_setting
from hwlease.features.batch.shell import without_comment, without_quotes

_KEYWORDS = "do|done|then|else|elif|fi|esac|for|select|while|until|if|case|in|function|coproc|time"
_ORDINARY_TEXT = r"[\w ./=,:@%+*?~$-]*"
# A plain line is one program with its arguments, such as `train --name 'a b' "$HOME" > log 2>&1`.
_PLAIN = re.compile(
    rf"(?!-|(?:{_KEYWORDS})\b|{SETTING_START.pattern}){_ORDINARY_TEXT}"
    rf"""(?:(?:'[^']*'|"[^"\\`$]*(?:\$\w[^"\\`$]*)*"|>>? ?[A-Za-z_./]|>&[12]){_ORDINARY_TEXT})*""",
    re.ASCII,
)
# `cat <<EOF` begins a here-document, and `cat <<<text` does not.
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?\s*[A-Za-z_]")
# Word processors and web pages put these characters into a line such as `train --name "a b"`.
_LOOKALIKE = re.compile(
    r"[\xa0\xad\u2000-\u200b\u2028\u2029\u202f\u2060\u3000\ufeff]"  # in place of a space, or invisible
    r"|(?<![^\s=])[\u2018\u2019\u201c-\u201e]"  # in place of an opening quote
    r"|(?<!\S)[\u2010-\u2015\u2212]"  # in place of an option's dashes
)
# `CUDA_VISIBLE_DEVICES=0 train` has a fixed value, and `HIP_VISIBLE_DEVICES=$IDS train` does not.
_FIXED_DEVICES = re.compile(r"""(?<![\w.-])\w+_VISIBLE_DEVICES=(?!"?[$`])""")
# `serve & train` has a background job, and `prepare && train 2>&1` does not.
_BACKGROUND = re.compile(r"(?<![&<>|;])&(?![&>])")
# The `&` in `echo $((1 & 2))` starts no background job.
_ARITHMETIC = re.compile(r"\(\([^()]*\)\)")
# `a & b; wait` waits for its background job.
_WAIT = re.compile(r"\bwait\b")
# In `train \ # the long run`, the backslash escapes the space, and the comment becomes arguments.
_ESCAPED_COMMENT = re.compile(r"\s\\\s+#")
# /bin/sh finds no syntax error in `[[ -e data ]] && train` or `train {1..3}`, but runs them differently.
_BASH_ONLY = re.compile(r"(?<!\S)\[\[\s|(?<!\$)\{\w+(?:\.\.|,)[\w.,]+\}")

_SETTING_IS_LOST = (
    "would not affect other lines, as each has a shell of its own; "
    "do it before `hwlease batch`, or put it before each command with &&"
)


class Problem(NamedTuple):
    """Something that is wrong, or may be wrong, with a line."""

    message: str
    """The cause and the fix."""
    fatal: bool
    """Whether the file is refused. Otherwise the line runs, with a warning."""


def is_plain(text: str) -> bool:
    """Return True if a line can skip all checks, which saves many seconds in a file of a million lines."""
    return bool(_PLAIN.fullmatch(text)) and "_VISIBLE_DEVICES=" not in text


def find_problems(text: str, is_bash: bool) -> Iterator[Problem]:
    """Yield the problems of one command, whose continued lines have been joined."""
    unquoted = without_quotes(text)
    if message := _error(text, unquoted, is_bash):
        yield Problem(message, fatal=True)
    match only_a_setting(text):
        case "certainly":
            yield Problem(f"it {_SETTING_IS_LOST}", fatal=True)
        case "perhaps":
            yield Problem(f"if this is a setting, it {_SETTING_IS_LOST}", fatal=False)
    for message in _warnings(text, unquoted, is_bash):
        yield Problem(message, fatal=False)


def _error(text: str, unquoted: str, is_bash: bool) -> str | None:
    if text[0] == "-":
        return (
            "it begins with -, like the rest of a command; the line before must end in \\, "
            "with nothing after that, and must not be commented out"
        )
    if unquoted.endswith("&"):
        return "it ends in &, so the job would end at once; remove that, as jobs run side by side anyway"
    if "&>" in unquoted and not is_bash:
        return "bash is not on PATH, and /bin/sh would end the job at once at &>; write > FILE 2>&1"
    # In `$((1 << N))`, the << is a shift.
    if "<<" in unquoted and "((" not in unquoted and _HERE_DOCUMENT.search(unquoted):
        return "the lines of a here-document would run as jobs; move it to a script"
    if not unquoted.isascii() and (found := _LOOKALIKE.search(unquoted)):
        character = f"U+{ord(found[0]):04X} ({unicodedata.name(found[0]).lower()})"
        return f"the shell takes {character} for a letter; retype it, or put it in quotes if you mean it"
    return None


def _warnings(text: str, unquoted: str, is_bash: bool) -> Iterator[str]:
    if "_VISIBLE_DEVICES=" in text and _FIXED_DEVICES.search(without_comment(text)):
        yield (
            "it sets a *_VISIBLE_DEVICES variable, which overrides the lease, so the job may use "
            "another's device; remove that, as hwlease sets it for each job"
        )
    if "&" in unquoted and _BACKGROUND.search(_ARITHMETIC.sub("", unquoted)) and not _WAIT.search(unquoted):
        yield "what & puts in the background is killed when the rest of the line ends; add `; wait`"
    if "\\" in text and _ESCAPED_COMMENT.search(text):
        yield "a \\ before a comment does not continue the line; move the comment above the command"
    if not is_bash and _BASH_ONLY.search(unquoted):
        yield "bash is not on PATH, and /bin/sh may know neither [[ ]] nor {1..3}; install bash"
