"""Reading a batch file, which has one shell command on each line."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Iterator

from hwlease.cli.shell_syntax import Quoting
from hwlease.errors import UsageError
from hwlease.features.batch.lines import read_lines
from hwlease.features.batch.lint.rules import find_problem, is_plain
from hwlease.features.batch.placeholders import number_line
from hwlease.features.batch.shell import LONGEST_COMMAND_BYTES, Shell
from hwlease.features.batch.tasks import MOST_JOBS, Command

# This finds the control characters other than tab and newline, and the bytes that could not be decoded.
_UNREADABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\udc80-\udcff]")


class BatchFile:
    """The commands of a batch file, or of stdin if `path` is `-`.

    The constructor reads and checks the whole file, so a mistake raises `UsageError` before any job runs.
    """

    def __init__(self, path: str) -> None:
        self._name = "stdin" if path == "-" else path
        self._commands: list[str] = []
        self._line_numbers = array("L")
        self._shell = Shell()
        self._needs_syntax_check = array("L")
        """The indices of the commands that the shell must check, which are those that fail `is_plain`."""
        try:
            self._add_lines(read_lines(path, self._name))
        except UsageError:
            # A syntax error in an earlier line, such as an unclosed quote, may be the real cause of this
            # error. So a syntax error is reported instead.
            self._check_syntax()
            raise
        self._check_syntax()
        if not self._commands:
            raise UsageError(f"{self._name} has no commands; write one on each line")

    def __len__(self) -> int:
        return len(self._commands)

    def texts(self) -> list[str]:
        return self._commands

    def __iter__(self) -> Iterator[tuple[Command, int]]:
        for text, line in zip(self._commands, self._line_numbers, strict=True):
            yield self._command(text), line

    def numbered(self, index: int, number: int) -> Command | None:
        text = self._commands[index]
        return self._command(number_line(text, number)) if "{job}" in text else None

    def values(self, index: int) -> dict[str, str]:
        return {}

    def longest_values(self) -> dict[str, str]:
        return {}

    def _command(self, text: str) -> Command:
        # The shell gets the command as UTF-8, whatever this process's locale is.
        return self._shell.command(os.fsdecode(text.encode()))

    def _add_lines(self, lines: Iterator[tuple[int, str]]) -> None:
        for number, line in lines:
            # NUL bytes are refused even in a comment, since a crash can overwrite part of a file with them,
            # and commands would then be missing.
            if "\0" in line:
                raise self._refusal(number, "a NUL byte: this is not text, or is damaged; save it as UTF-8")
            # Files that were joined with `cat` have a byte-order mark at each joint.
            if (text := line.lstrip("\ufeff").strip()) and text[0] != "#":
                self._check_characters(number, line)
                self._add(number, self._join_continued(number, line, lines) if text[-1] == "\\" else text)

    def _check_characters(self, number: int, line: str) -> None:
        if not line.isprintable() and (found := _UNREADABLE.search(line.strip())):
            code = ord(found[0])
            if code > 0x7F:
                raise self._refusal(number, f"the byte {code & 0xFF:#x} is not UTF-8; save the file as UTF-8")
            raise self._refusal(number, f"it has the control character {found[0]!r}; remove it", line)

    def _join_continued(self, first: int, line: str, rest: Iterator[tuple[int, str]]) -> str:
        """Return the command that begins with `line`, and take its further lines from `rest`."""
        number, piece, quoting = first, line.lstrip("\ufeff").lstrip(), Quoting()
        pieces: list[str] = []
        length = 0
        while _is_continued(piece.rstrip(), quoting) and length <= LONGEST_COMMAND_BYTES:
            if piece[-1] != "\\":
                cause = "a space follows the final \\; remove the space to continue the line, or else the \\"
                raise self._refusal(number, cause, line)
            _, following = next(rest, (0, ""))
            is_quoted = quoting.in_double_quotes
            if not following.strip() or (following.lstrip()[0] == "#" and not is_quoted):
                what = "a comment" if following.strip() else "nothing"
                cause = f"it ends in \\, but {what} follows; remove the \\, or put the rest on the next line"
                raise self._refusal(number, cause, line)
            number, line, piece = number + 1, following, piece[:-1]
            self._check_characters(number, line)
            # Join the lines with one space. `--resume` recognizes a job by its text, which should not change
            # when a continuation line is indented differently.
            if not is_quoted and (piece[-1:].isspace() or line[0].isspace()):
                piece, following = _without_trailing_space(piece), f" {line.lstrip()}"
            pieces.append(piece)
            length += len(piece)
            piece = following
        return "".join([*pieces, piece]).strip()

    def _add(self, number: int, text: str) -> None:
        # A character takes at most four bytes, so a short command need not be encoded to be measured.
        if len(text) > LONGEST_COMMAND_BYTES // 4 and len(text.encode()) > LONGEST_COMMAND_BYTES:
            raise self._refusal(number, "the command is longer than 128 KiB; move it to a script")
        if len(self._commands) == MOST_JOBS:
            raise self._refusal(number, f"a batch can have at most {MOST_JOBS:,} jobs; split the file")
        self._commands.append(text)
        self._line_numbers.append(number)
        if not is_plain(text):
            self._needs_syntax_check.append(len(self._commands) - 1)
            if self._shell.is_too_long_to_check(text):
                raise self._refusal(number, "its pipelines are too long to be checked; move them to a script")
            if problem := find_problem(text, self._shell.is_bash):
                raise self._refusal(number, problem, text)

    def _check_syntax(self) -> None:
        texts = [self._commands[index] for index in self._needs_syntax_check]
        if found := self._shell.first_unparsable(texts):
            position, shell_error = found
            cause = (
                f"the shell cannot parse it ({shell_error:.100}); each line is a job, so complete it on one "
                "line or end its lines with \\, and put in quotes what is meant as text"
            )
            number = self._line_numbers[self._needs_syntax_check[position]]
            raise self._refusal(number, cause, texts[position]) from None

    def _refusal(self, number: int, cause: str, line: str = "") -> UsageError:
        quotation = f"\n  {line.strip():.200}" if line else ""
        return UsageError(f"{self._name}, line {number}: {cause}{quotation}")


def _is_continued(piece: str, quoting: Quoting) -> bool:
    """Return True if a line ends in a backslash that is not escaped, in single quotes or in a comment.

    `quoting` has seen the command's earlier lines, so each line is scanned only once.
    """
    has_comment = len(quoting.mask(piece)) < len(piece)
    return _ends_in_escape(piece) and not has_comment and quoting.innermost != "'"


def _ends_in_escape(text: str) -> bool:
    return (len(text) - len(text.rstrip("\\"))) % 2 == 1


def _without_trailing_space(text: str) -> str:
    """Strip the spaces at the end, but keep an escaped space, since it is part of a word."""
    stripped = text.rstrip()
    return text[: len(stripped) + 1] if _ends_in_escape(stripped) else stripped
