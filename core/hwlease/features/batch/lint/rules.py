"""Lines that would not do what their writer meant. One that may be a real job is only warned about."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from hwlease.features.batch.lint import setup_lines as settings
from hwlease.features.batch.shell import open_quote, without_comment, without_quotes

_KEYWORDS = "do|done|then|else|elif|fi|esac|for|select|while|until|if|case|in|function|coproc"
_HARMLESS = r"[\w \t./=,:@%+*?~$-]*"
_PLAIN = re.compile(
    rf"(?!-|(?:{_KEYWORDS}|time)\b|{settings.BEGINNING}){_HARMLESS}"
    rf"""(?:(?:'[^']*'|"[^"\\`$]*(?:\$\w[^"\\`$]*)*"|>>?(?= ?[A-Za-z_./$~])|>&[12]){_HARMLESS})*""",
    re.ASCII,
)
_PART_OF_A_BLOCK = re.compile(rf"(?:{_KEYWORDS})(?![^\s;])|[{{}}]|.*(?:\{{|;\s*(?:do|then))$")
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?\s*[A-Za-z_]")
_LOOKALIKE = re.compile(
    r"[\xa0\xad\u2000-\u200b\u2028\u2029\u202f\u2060\u3000\ufeff]"
    r"|(?<![^\s=])[\u2018\u2019\u201c-\u201e]"
    r"|(?<!\S)[\u2010-\u2015\u2212]"
)
"""What word processors and web pages put in place of spaces, opening quotes and an option's dashes."""
_FIXED_DEVICES = re.compile(r"""(?<![\w.-])\w+_VISIBLE_DEVICES=(?!"?[$`])""")
_BACKGROUND = re.compile(r"(?<![&<>|;])&(?![&>])")
_ARITHMETIC = re.compile(r"\(\([^()]*\)\)")
_ESCAPED_COMMENT = re.compile(r"\s\\\s+#")
_BASH_ONLY = re.compile(r"(?<!\S)\[\[\s|(?<!\$)\{\w+(?:\.\.|,)[\w.,]+\}")
_OWN_SHELL = (
    "would not affect other lines, as each has a shell of its own; "
    "do it before `hwlease batch`, or put it before each command with &&"
)


class Pitfall(NamedTuple):
    cause: str
    """With the fix."""
    fatal: bool


def is_plain(text: str) -> bool:
    """Most lines are, and need no other check: that matters in a file of a million."""
    return bool(_PLAIN.fullmatch(text)) and "_VISIBLE_DEVICES=" not in text


def pitfalls(text: str, is_bash: bool) -> Iterator[Pitfall]:
    bare = without_quotes(text)
    if cause := _objection(text, bare, is_bash):
        yield Pitfall(cause, fatal=True)
    if setting := settings.only_a_setting(text):
        certain = setting == "certainly"
        yield Pitfall(f"it {_OWN_SHELL}" if certain else f"if this is a setting, it {_OWN_SHELL}", certain)
    for cause in _doubts(text, bare, is_bash):
        yield Pitfall(cause, fatal=False)


def _objection(text: str, bare: str, is_bash: bool) -> str | None:
    if text[0] == "-":
        return (
            "it begins with -, like the rest of a command; the line before must end in \\, "
            "with nothing after that, and must not be commented out"
        )
    if bare.endswith("&"):
        return "it ends in &, so the job would end at once; remove that, as jobs run side by side anyway"
    if "&>" in bare and not is_bash:
        return "bash is not on PATH, and /bin/sh would end the job at once at &>; write > FILE 2>&1"
    if "<<" in bare and "((" not in bare and _HERE_DOCUMENT.search(bare):
        return "the lines of a here-document would run as jobs; move it to a script"
    if not bare.isascii() and (found := _LOOKALIKE.search(bare)):
        character = f"U+{ord(found[0]):04X} ({unicodedata.name(found[0]).lower()})"
        return f"the shell takes {character} for a letter; retype it, or put it in quotes if you mean it"
    return None


def _doubts(text: str, bare: str, is_bash: bool) -> Iterator[str]:
    if "_VISIBLE_DEVICES=" in text and _FIXED_DEVICES.search(without_comment(text)):
        yield (
            "it sets a *_VISIBLE_DEVICES variable, which overrides the lease, so the job may use "
            "another's device; remove that, as hwlease sets it for each job"
        )
    if "&" in bare and _BACKGROUND.search(_ARITHMETIC.sub("", bare)) and not re.search(r"\bwait\b", bare):
        yield "what & puts in the background is killed when the rest of the line ends; add `; wait`"
    if "\\" in text and _ESCAPED_COMMENT.search(text):
        yield "a \\ before a comment does not continue the line; move the comment above the command"
    if not is_bash and _BASH_ONLY.search(bare):
        yield "bash is not on PATH, and /bin/sh may know neither [[ ]] nor {1..3}; install bash"


def explain_unparsable(text: str, complaint: str) -> str:
    bare, quote = without_quotes(text), open_quote(text)
    if quote == "'":
        return "a quote is not closed; keep the job on one line, or write \\' for an apostrophe"
    if quote or bare.endswith(("|", "&&", "(")):
        cause = "a quote is not closed" if quote else "it is not a whole command"
        return f"{cause}; each line is a job, so keep it on one line, or end its lines with \\"
    if _PART_OF_A_BLOCK.match(bare):
        return (
            "it is not a whole command; each line is a job, so write it on one line, with ; between its parts"
        )
    return (
        f"the shell cannot parse it ({complaint:.100}); complete it, or put in quotes what is meant as text"
    )
