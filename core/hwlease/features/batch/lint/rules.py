"""The checks for lines that the shell would accept, but that would not do what their writer meant.

Each message names a way to write what was meant. Syntax errors are left to the shell: see
`Shell.first_unparsable`.
"""

from __future__ import annotations

import re
import unicodedata

from hwlease.cli.fixed_devices import fixed_devices_in_line, may_select_devices
from hwlease.cli.shell_syntax import Quoting
from hwlease.features.batch.lint.setup_lines import SETTING_START, lost_setting

_KEYWORDS = "do|done|then|else|elif|fi|esac|for|select|while|until|if|case|in|function|coproc|time"
_ORDINARY_TEXT = r"[\w ./=,:@%+*?~$-]*"
# A plain line is one program with its arguments, such as `train --name 'a b' "$HOME" > log 2>&1`.
_PLAIN = re.compile(
    rf"(?!-|(?:{_KEYWORDS}|wait)\b|{SETTING_START.pattern}){_ORDINARY_TEXT}"
    rf"""(?:(?:'[^']*'|"[^"\\`$]*(?:\$\w[^"\\`$]*)*"|>>? ?[A-Za-z_./]|>&[12]){_ORDINARY_TEXT})*""",
    re.ASCII,
)
# `cat <<EOF` begins a here-document, and `cat <<<text` does not.
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?\s*[A-Za-z_\\]")
# Text that is pasted from a word processor or a web page has these characters in place of ASCII ones.
_LOOKALIKE = re.compile(
    r"[\xa0\xad\u2000-\u200b\u2028\u2029\u202f\u2060\u3000\ufeff]"  # in place of a space, or invisible
    r"|(?<![^\s=])[\u2018\u2019\u201c-\u201e]"  # in place of an opening quote
    r"|(?<!\S)[\u2010-\u2015\u2212]"  # in place of an option's dashes
)
# `serve & train` has a background job, and `prepare && train 2>&1` does not.
_BACKGROUND = re.compile(r"(?<![&<>|;])&(?![&>])")
# `a & b; wait` waits for its background job, and `serve & train; kill $!` ends it on purpose.
_WAIT_OR_KILL = re.compile(r"(?<![^\s;&|(])(?:wait|(?:[\w/]*/)?(?:p?kill|killall))(?![^\s;&|)])")
# A `trap` can also end or wait for the background job, as in `trap 'kill $!' EXIT; serve & train`.
_TRAP = re.compile(r"\btrap\s.{0,200}\b(?:wait|p?kill)\b")
# In `train \ # the long run`, the backslash escapes the space, and the comment becomes arguments.
_ESCAPED_COMMENT = re.compile(r"\\\s+#")
# /bin/sh finds no syntax error in `[[ -e data ]] && train` or `train {1..3}`, but runs them differently.
_BASH_ONLY = re.compile(r"(?<!\S)\[\[\s|\{\w+(?:\.\.|,)[\w.,]+\}")


def is_plain(text: str) -> bool:
    """Return True if a line can skip all checks, which saves many seconds in a file of a million lines."""
    return bool(_PLAIN.fullmatch(text)) and not may_select_devices(text)


def find_problem(text: str, is_bash: bool) -> str | None:
    """Return the cause and the fix if a command would run wrongly. Its continued lines have been joined."""
    masked = Quoting().mask(text).rstrip()
    return (
        _broken_continuation(text, masked)
        or (None if is_bash else _needs_bash(masked))
        or _unfinished_background_job(text, masked)
        or _lone_wait(masked)
        or _lookalike(masked)
        or fixed_devices_in_line(text)
        or lost_setting(text, masked)
    )


def _broken_continuation(text: str, masked: str) -> str | None:
    if text[0] == "-":
        return (
            "it begins with -, like the rest of a command; the line before must end in \\, "
            "with nothing after that, and must not be commented out"
        )
    if "\\" in masked and any(masked.startswith("\\", at.start()) for at in _ESCAPED_COMMENT.finditer(text)):
        return (
            "a \\ before a comment does not continue the line; move the comment above the command, "
            "or use quotes if the space is part of an argument"
        )
    if "<<" in masked and _HERE_DOCUMENT.search(masked):
        return "the lines of a here-document would run as jobs; move it to a script"
    return None


def _needs_bash(masked: str) -> str | None:
    if "&>" in masked:
        return "bash is not on PATH, and /bin/sh would end the job at once at &>; write > FILE 2>&1"
    if _BASH_ONLY.search(masked):
        return (
            "bash is not on PATH, and /bin/sh knows neither [[ ]] nor {1..3}; install bash, "
            "write [ ] and 1 2 3, or put in quotes what is meant as text"
        )
    return None


def _unfinished_background_job(text: str, masked: str) -> str | None:
    if masked.endswith("&"):
        return "it ends in &, so the job would end at once; remove that, as jobs run side by side anyway"
    if "&" not in masked or len(parts := _BACKGROUND.split(masked)) == 1:
        return None
    if _WAIT_OR_KILL.search(parts[-1]) or _TRAP.search(text):
        return None
    return (
        "what & puts in the background would be killed when the rest of the line ends; write "
        "`a & b && wait $!` to finish both or `a & b && kill $!` to end the first, or quote an & that is text"
    )


def _lone_wait(masked: str) -> str | None:
    if masked.rstrip("; ") != "wait":
        return None
    return (
        "it would not hold back the lines after it, as jobs run side by side; "
        "put those lines in a second batch, or join the commands that depend on each other with &&"
    )


def _lookalike(masked: str) -> str | None:
    if not masked.isascii() and (found := _LOOKALIKE.search(masked)):
        character = f"U+{ord(found[0]):04X} ({unicodedata.name(found[0]).lower()})"
        return f"the shell takes {character} for a letter; retype it, or put it in quotes if you mean it"
    return None
