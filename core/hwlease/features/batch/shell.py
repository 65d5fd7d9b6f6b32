"""Calling the shell, both to run a job's line and to find the syntax errors in a batch file."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from itertools import dropwhile, takewhile

from hwlease.cli.views.job_label import WRAPPER_SCRIPT
from hwlease.errors import Error
from hwlease.features.batch.pipelines import FAILURE_FILE, script_that_checks_stages
from hwlease.features.batch.tasks import Command

LONGEST_COMMAND_BYTES = 128 * 1024 - 1
"""Linux allows an argument or a variable 128 KiB with its final NUL."""
_SCRIPT_VARIABLE = "HWLEASE_SCRIPT"
SHELLS = ("bash", "sh")
# These words may come before the shell, as in `env A=1 timeout -k 5 1h sh`. `env -i` may not, since it would
# remove the variable with the rewritten line.
_WRAPPER_WORD = re.compile(
    r"(?:\S*/)?(?:env|nice|nohup|stdbuf|time|timeout)|\w+=.*|[\d.]+[smhd]?|-[eknop]\w*"
)
_OPTION = re.compile(r"--norc|-[celux]+")
_PATH_MAX = 4096
_MOST_BYTES_ADDED_FOR_A_PIPE = 256

_WRAPPER = "if { %s\n} then :; fi # ')\")`)\n"
"""A template that wraps each command when many commands are checked as one script.

Two broken lines could otherwise cancel out, if one opens a block or a quote and the next closes it. The `if`
makes an unclosed block a syntax error. The comment does the same for an unclosed quote: inside a quote it is
not a comment, so its characters close the quote and leave a stray `)`.
"""


def line_position(command: Sequence[str]) -> int | None:
    """Return the position of the line of shell that a command runs, or None if it starts another program.

    Every job of a batch file runs a line, and so does a grid's command such as `bash -c 'train | tee log'`.
    """
    shell_at = len(list(takewhile(_WRAPPER_WORD.fullmatch, command)))
    if shell_at == len(command) or os.path.basename(command[shell_at]) not in SHELLS:
        return None
    options = list(takewhile(_OPTION.fullmatch, command[shell_at + 1 :]))
    at = shell_at + 1 + len(options)
    return at if options and options[-1] != "--norc" and "c" in options[-1] and at < len(command) else None


def checking_stages(command: Command, failure_file: str) -> tuple[Command, dict[str, str]]:
    """Return a form of `command` that fails if a stage of a pipeline does, and the variables that it needs.

    The rewritten line is passed in a variable, so that reports and `ps` show the line as it was written.
    The new command may create `failure_file`, which must not exist beforehand.
    """
    if (at := line_position(command)) is None:
        return command, {}
    shell = next(dropwhile(_WRAPPER_WORD.fullmatch, command))
    if not (script := script_that_checks_stages(command[at], is_bash=shell.endswith("bash"))):
        return command, {}
    # The words after a shell's line are its `$0`, `$1` and so on. The original line is inserted as `$1`.
    name, *arguments = command[at + 1 :] or [shell]
    path = shlex.quote(os.path.abspath(failure_file))
    script = f"unset {_SCRIPT_VARIABLE}; shift; {FAILURE_FILE}={path}\n{script}"
    checked = (*command[:at], WRAPPER_SCRIPT, name, command[at], *arguments)
    return checked, {_SCRIPT_VARIABLE: script}


class Shell:
    """The shell for a batch file: bash, which most people write for, or /bin/sh on a host without it."""

    def __init__(self) -> None:
        bash = shutil.which("bash")
        self.is_bash = bash is not None
        # Without `--norc`, a bash that runs under `ssh HOST COMMAND` reads ~/.bashrc, which may overwrite the
        # lease's visibility variables.
        self._program = (bash, "--norc") if bash else ("/bin/sh",)

    def command(self, text: str) -> Command:
        """Return the program and arguments that run `text`."""
        return *self._program, "-c", text

    def is_too_long_to_check(self, line: str) -> bool:
        """Return True if a line's rewritten pipelines would not fit in a variable."""
        # Rewriting is slow, so first try an upper bound, in which a character takes four bytes.
        if (
            4 * len(line) + _MOST_BYTES_ADDED_FOR_A_PIPE * sum(map(line.count, "|&"))
            < LONGEST_COMMAND_BYTES // 2
        ):
            return False
        script = script_that_checks_stages(line, self.is_bash) or ""
        return len(script.encode()) > LONGEST_COMMAND_BYTES - 2 * _PATH_MAX

    def first_unparsable(self, texts: Sequence[str]) -> tuple[int, str] | None:
        """Return the index of the first command with a syntax error and the shell's message, or None.

        One run of the shell checks all the commands. If it fails, bisection finds the wrong command.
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
