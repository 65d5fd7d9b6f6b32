"""The shell that runs a file's lines: which one it is, how it quotes, and what it cannot parse."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence

from hwlease.errors import Error

_QUOTING = re.compile(
    r"""\\.|'[^']*'|"[^"\\]*(?:\\.[^"\\]*)*"|(?P<unclosed>['"].*)|(?P<comment>\#(?<![^\s;&|(]\#).*)"""
)
_SPECIAL = re.compile(r"""[\\'"#]""")
_FENCE = "if { %s\n} then :; fi # ')\")`)\n"
"""Keeps one line from closing what another left open: the keywords break a block, and the comment a quote."""


class Shell:
    """bash, for which most people write, or /bin/sh on a host without it."""

    def __init__(self) -> None:
        bash = shutil.which("bash")
        self.is_bash = bash is not None
        # Under `ssh HOST COMMAND` bash would read ~/.bashrc, which may set the devices' variables.
        self._program = (bash, "--norc") if bash else ("/bin/sh",)

    def command(self, text: str) -> tuple[str, ...]:
        return *self._program, "-c", text

    def first_unparsable(self, texts: Sequence[str]) -> tuple[int, str] | None:
        """Its index, and the shell's complaint. When all is well, this takes one run of the shell."""
        if not texts or not self._complaint("".join(_FENCE % text for text in texts)):
            return None
        if len(texts) == 1:
            return (0, complaint) if (complaint := self._complaint(texts[0])) else None
        half = len(texts) // 2
        for start, part in (0, texts[:half]), (half, texts[half:]):
            if found := self.first_unparsable(part):
                return start + found[0], found[1]
        return None

    def _complaint(self, script: str) -> str | None:
        """`-n` reads commands without running them. From a pipe, bash would read a byte at a time."""
        try:
            with tempfile.TemporaryFile() as file:
                file.write(script.encode())
                file.seek(0)
                checked = subprocess.run(
                    [*self._program, "-n"], stdin=file, capture_output=True, env={"LC_ALL": "C"}
                )
        except OSError as error:
            raise Error(f"cannot check the file with {self._program[0]}: {error}") from None
        # After a mistake inside [[ ]], bash complains but exits with 0.
        said = re.search(
            r"(?i)(syntax error|unexpected|conditional).*", checked.stderr.decode(errors="replace")
        )
        return said[0] if said else "syntax error" if checked.returncode else None


def without_quotes(text: str) -> str:
    """The text without its comment, and with `_` for each quoted part. A quote left open stays as it is."""
    if not _SPECIAL.search(text):
        return text
    return _QUOTING.sub(lambda found: found["unclosed"] or ("" if found["comment"] else "_"), text).rstrip()


def without_comment(text: str) -> str:
    return _QUOTING.sub(lambda found: "" if found["comment"] else found[0], text) if "#" in text else text


def open_quote(text: str) -> str | None:
    found = re.search("['\"]", without_quotes(text))
    return found[0] if found else None


def is_continued(text: str) -> bool:
    """Whether it ends in a backslash that is not itself escaped, in single quotes or in a comment."""
    odd = (len(text) - len(text.rstrip("\\"))) % 2 == 1
    return odd and without_quotes(text).endswith("\\") and open_quote(text) != "'"
