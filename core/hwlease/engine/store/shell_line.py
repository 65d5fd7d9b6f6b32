"""Finding the command that a shell line runs, so that its program can be shown to other users.

`shlex` alone would not do: it splits `TOKEN=$(echo abc)` at the space, and `abc)` would pass for a program.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

_SETUP_COMMANDS = ("cd", "export", "set", "unset", "source", ".", "ulimit", "umask", "module", "trap")

_VARIABLE = r"\$(?=\w) | \$\{\w+\}"
_TOKEN = re.compile(
    rf"""
    (?: [ \t] | \\\n )*
    (?: (?P<separator> [;&|\n] )
      | (?P<word> (?!\#) (?: [^\s'"\\`$;&|<>()] | \\. | {_VARIABLE}
                           | '[^']*' | " (?: [^"\\`$] | \\. | {_VARIABLE} )* " )+ )
        (?= [ \t\n;&|] | \Z )
    )""",
    re.VERBOSE | re.DOTALL,
)


def main_command(line: str) -> tuple[str, ...]:
    """Return the words of the first real command: `python a.py` for `cd src; A=1; python a.py`.

    Parsing stops at syntax such as `$(...)` or `>`, so the command's last words may be missing.
    """
    for words in _commands(line):
        if words and words[0] not in _SETUP_COMMANDS and not all("=" in word for word in words):
            return words
    return ()


def _commands(line: str) -> Iterator[tuple[str, ...]]:
    words: list[str] = []
    position = 0
    while token := _TOKEN.match(line, position):
        position = token.end()
        if token["word"]:
            words += shlex.split(token["word"].replace("\\\n", ""))
        else:
            yield tuple(words)
            words.clear()
    yield tuple(words)
