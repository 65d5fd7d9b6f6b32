"""A file of shell commands, however it was saved. All of it is checked before any of it runs."""

from __future__ import annotations

import codecs
import os
import re
from array import array
from collections.abc import Iterator

from hwlease.errors import UsageError
from hwlease.features.batch import shell
from hwlease.features.batch.lint.rules import explain_unparsable, is_plain, pitfalls
from hwlease.features.batch.tasks import MOST_JOBS, Command

LARGEST_FILE_MIB = 512
LONGEST_COMMAND_BYTES = 128 * 1024 - 1
"""Linux passes no longer argument to a shell."""

# UTF-32's little-endian mark begins with UTF-16's.
_WIDE_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_UNREADABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\udc80-\udcff]")


class BatchFile:
    """`path` may be `-`, for stdin."""

    def __init__(self, path: str) -> None:
        self._name = "stdin" if path == "-" else path
        self._commands: list[str] = []
        self._lines = array("L")
        self._shell = shell.Shell()
        self._needs_syntax_check = array("L")
        """The indices of the commands that are not plain."""
        self._doubts: dict[str, list[int]] = {}
        try:
            self._take(enumerate(_split(self._decoded(self._read(path))), 1))
        except UsageError:
            self._check_syntax()  # an earlier line that is not whole may be the cause
            raise
        self._check_syntax()
        if not self._commands:
            raise UsageError(f"{self._name} has no commands; write one on each line")

    @property
    def warnings(self) -> list[str]:
        """One of each kind, however many lines deserve it."""
        return [
            f"{self._name}, line {lines[0]}{f' and {len(lines) - 1} more' * (len(lines) > 1)}: {cause}"
            for cause, lines in self._doubts.items()
        ]

    def __len__(self) -> int:
        return len(self._commands)

    def __iter__(self) -> Iterator[tuple[Command, int]]:
        for text, line in zip(self._commands, self._lines, strict=True):
            yield self._shell.command(os.fsdecode(text.encode())), line  # UTF-8, whatever the locale

    def _read(self, path: str) -> bytes:
        largest = LARGEST_FILE_MIB << 20
        try:
            with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
                data = file.read(largest + 1)
        except OSError as error:
            raise UsageError(f"cannot read the batch file {self._name!r}: {error.strerror}") from None
        if len(data) > largest:
            raise UsageError(f"{self._name} is larger than {LARGEST_FILE_MIB} MiB; split it")
        return data

    def _decoded(self, data: bytes) -> str:
        for encoding, marks in _WIDE_ENCODINGS.items():
            if data.startswith(marks):
                try:
                    return data.decode(encoding)
                except UnicodeDecodeError as error:
                    line = data[: error.start].decode(encoding, "replace").count("\n") + 1
                    cause = f"its {encoding.upper()} is damaged, or other text was appended; save it as UTF-8"
                    raise self._refusal(line, cause) from None
        if (nul := data.find(b"\0")) >= 0:
            cause = "a NUL byte: this is not text, or is UTF-16 without a byte-order mark; save it as UTF-8"
            raise self._refusal(data.count(b"\n", 0, nul) + 1, cause)
        return data.decode(errors="surrogateescape")  # a comment may be in any encoding

    def _take(self, lines: Iterator[tuple[int, str]]) -> None:
        for number, line in lines:
            # Files that were joined with `cat` have a byte-order mark at each joint.
            if (text := line.lstrip("\ufeff").strip()) and text[0] != "#":
                self._check_characters(number, line)
                self._add(number, self._continued(number, line, lines) if text[-1] == "\\" else text)

    def _check_characters(self, number: int, line: str) -> None:
        if not line.isprintable() and (found := _UNREADABLE.search(line.strip())):
            code = ord(found[0])
            if code > 0x7F:
                raise self._refusal(number, f"the byte {code & 0xFF:#x} is not UTF-8; save the file as UTF-8")
            raise self._refusal(number, f"it has the control character {found[0]!r}; remove it", line)

    def _continued(self, first: int, line: str, rest: Iterator[tuple[int, str]]) -> str:
        """The command that begins with this line, taking as many more from `rest` as belong to it."""
        number, text = first, line.lstrip("\ufeff").lstrip()
        while shell.is_continued(text.rstrip()) and len(text) <= LONGEST_COMMAND_BYTES:
            if text[-1] != "\\":
                cause = "a space follows the final \\; remove the space to continue the line, or else the \\"
                raise self._refusal(number, cause, line)
            _, following = next(rest, (0, ""))
            quoted = shell.open_quote(text)
            if not following.strip() or (following.lstrip()[0] == "#" and not quoted):
                what = "a comment" if following.strip() else "nothing"
                cause = f"it ends in \\, but {what} follows; remove the \\, or put the rest on the next line"
                raise self._refusal(number, cause, line)
            number, line, text = number + 1, following, text[:-1]
            self._check_characters(number, line)
            # Indenting the file differently must not make it another job.
            if not quoted and (text[-1:].isspace() or line[0].isspace()):
                text = f"{_without_trailing_space(text)} {line.lstrip()}"
            else:
                text += line
        return text.strip()

    def _add(self, number: int, text: str) -> None:
        if len(text) > LONGEST_COMMAND_BYTES // 4 and len(text.encode()) > LONGEST_COMMAND_BYTES:
            raise self._refusal(number, "the command is longer than 128 KiB; move it to a script")
        if len(self._commands) == MOST_JOBS:
            raise self._refusal(number, f"a batch can have at most {MOST_JOBS:,} jobs; split the file")
        self._commands.append(text)
        self._lines.append(number)
        if not is_plain(text):
            self._needs_syntax_check.append(len(self._commands) - 1)
            for cause, fatal in pitfalls(text, self._shell.is_bash):
                if fatal:
                    raise self._refusal(number, cause, text)
                self._doubts.setdefault(cause, []).append(number)

    def _check_syntax(self) -> None:
        texts = [self._commands[index] for index in self._needs_syntax_check]
        if found := self._shell.first_unparsable(texts):
            place, complaint = found
            cause = explain_unparsable(texts[place], complaint)
            raise self._refusal(self._lines[self._needs_syntax_check[place]], cause, texts[place]) from None

    def _refusal(self, number: int, cause: str, line: str = "") -> UsageError:
        quotation = f"\n  {line.strip():.200}" if line else ""
        return UsageError(f"{self._name}, line {number}: {cause}{quotation}")


def _split(text: str) -> list[str]:
    """Not `splitlines`, which also breaks at characters that a command may hold."""
    text = text.rstrip("\x1a")  # DOS marks the end of a file
    if "\n" not in text.rstrip():
        return text.replace("\n", "").split("\r")
    return [line.rstrip("\r") for line in text.split("\n")]


def _without_trailing_space(text: str) -> str:
    """An escaped space is part of a word, and stays."""
    stripped = text.rstrip()
    return text[: len(stripped) + 1] if shell.is_continued(stripped) else stripped
