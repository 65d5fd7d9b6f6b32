"""Reading the lines of a batch file, a block at a time, so that only its commands stay in memory."""

from __future__ import annotations

import codecs
import json
import os
from collections.abc import Iterator
from itertools import chain

from hwlease.errors import UsageError

LARGEST_FILE_MIB = 512
_BLOCK_BYTES = 1 << 20


def read_lines(path: str, name: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number. `path` is `-` for stdin, and messages call the file `name`."""
    blocks = _read_blocks(path, name)
    first = next(blocks, b"")
    # Bytes that are not UTF-8 are kept, since a comment may be in any encoding.
    decoder = codecs.getincrementaldecoder(json.detect_encoding(first))("surrogateescape")
    number, unfinished, line_end = 1, "", ""
    for block in chain([first], blocks, [b""]):
        try:
            text = unfinished + decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            number += error.object[: error.start].decode(error.encoding, "replace").count("\n")
            cause = f"its {error.encoding.upper()} is damaged, or other text was appended; save it as UTF-8"
            raise UsageError(f"{name}, line {number}: {cause}") from None
        # Lines end in LF, CRLF or CR. `str.splitlines` would also split at U+2028, which a command may quote.
        line_end = line_end or ("\r" if "\r" in text and "\n" not in text.rstrip() else "\n")
        *lines, unfinished = text.split(line_end)
        yield from enumerate((line.rstrip("\r") for line in lines), number)
        number += len(lines)
        if len(unfinished) > _BLOCK_BYTES:
            raise UsageError(f"{name}, line {number}: it is longer than 128 KiB; move it to a script")
    yield number, unfinished.rstrip("\x1a\r\n")  # Some DOS and Windows tools end a file with Ctrl-Z.


def _read_blocks(path: str, name: str) -> Iterator[bytes]:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            stated_bytes, read_bytes = os.fstat(file.fileno()).st_size, 0
            while block := file.read(_BLOCK_BYTES):
                read_bytes += len(block)
                if max(stated_bytes, read_bytes) > LARGEST_FILE_MIB << 20:
                    raise UsageError(f"{name} is larger than {LARGEST_FILE_MIB} MiB; split it")
                yield block
                # A short block means that the input has ended. On a terminal, reading again would wait for a
                # second Ctrl-D.
                if len(block) < _BLOCK_BYTES:
                    return
    except OSError as error:
        raise UsageError(f"cannot read the batch file {name!r}: {error.strerror}") from None
