"""The shell that runs a file's lines: which one it is, and what it cannot parse."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence

from hwlease.errors import Error

_WRAPPER = "if { %s\n} then :; fi # ')\")`)\n"
"""Wraps each command when many are checked as one script, so that two wrong lines cannot pair up.

The keywords make a syntax error of a block that one line opens and the next closes. The comment does the same
for a quote, since it is no comment inside one.
"""


class Shell:
    """The shell for a batch file: bash, which most people write for, or /bin/sh on a host without it."""

    def __init__(self) -> None:
        bash = shutil.which("bash")
        self.is_bash = bash is not None
        # Under `ssh HOST COMMAND` bash would read ~/.bashrc, which may set the devices' variables.
        self._program = (bash, "--norc") if bash else ("/bin/sh",)

    def command(self, text: str) -> tuple[str, ...]:
        """Return the program and arguments that run `text`."""
        return *self._program, "-c", text

    def first_unparsable(self, texts: Sequence[str]) -> tuple[int, str] | None:
        """Return the index of the first command with a syntax error and the shell's message, or None.

        One run of the shell checks all the commands. If it fails, bisection finds the wrong one.
        """
        if not texts or not self._syntax_error(_WRAPPER % text for text in texts):
            return None
        if len(texts) == 1:
            return (0, message) if (message := self._syntax_error(texts)) else None
        half = len(texts) // 2
        for start, part in (0, texts[:half]), (half, texts[half:]):
            if found := self.first_unparsable(part):
                return start + found[0], found[1]
        return None

    def _syntax_error(self, script: Iterable[str]) -> str | None:
        """Parse a script without running it, and return the shell's error message if there is one."""
        try:
            # The script goes in a file, because bash reads a pipe one byte at a time.
            with tempfile.TemporaryFile() as file:
                file.writelines(part.encode() for part in script)
                file.seek(0)
                checked = subprocess.run(
                    [*self._program, "-n"], stdin=file, capture_output=True, env={"LC_ALL": "C"}
                )
        except OSError as error:
            raise Error(f"cannot check the file with {self._program[0]}: {error}") from None
        # After a mistake inside [[ ]], as in `[[ -e a b ]]`, bash prints an error but exits with 0.
        message = re.search(
            r"(?i)(syntax error|unexpected|conditional).*", checked.stderr.decode(errors="replace")
        )
        if message:
            return message[0]
        return "syntax error" if checked.returncode else None
