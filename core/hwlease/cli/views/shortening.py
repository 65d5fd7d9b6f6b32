"""Shortening the commands in a table, so that each fits its column and they can still be told apart."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from itertools import groupby
from os.path import commonprefix

from rich.cells import cell_len

_LEADING_WORDS = 2
"""How many words at the start identify a sweep's commands. They are usually the program and its script."""
_FLAG = re.compile(r"--?[^\W\d][^=]*")


def cut_middle(text: str, width: int, mark: str = "…") -> str:
    """Cut a text to `width` terminal cells. More of the end is kept, since a sweep's jobs differ there."""
    if cell_len(text) <= width:
        return text
    room = max(0, width - len(mark))
    head = _fitting(text, room // 3)
    tail = _fitting(text, room - cell_len(head), from_end=True)
    # If the tail starts with a combining accent whose letter was cut off, drop the accent too.
    while tail and not cell_len(tail[0]):
        tail = tail[1:]
    return f"{head}{mark[:width]}{tail}"


def _fitting(text: str, width: int, from_end: bool = False) -> str:
    """Return the start or the end of a text that fits in `width` cells. A Chinese character takes two."""
    count = min(width, len(text))
    while (excess := cell_len(part := text[len(text) - count :] if from_end else text[:count]) - width) > 0:
        count -= (excess + 1) // 2
    return part


def shorten_all(texts: Collection[str], width: int, mark: str = "…") -> dict[str, str]:
    """Map each text to a form that fits in `width` cells.

    Normally the middle of a text is cut out. If that would hide how several texts differ, the parts that they
    have in common are cut out instead.
    """
    short = {text: cut_middle(text, width, mark) for text in texts}
    for sweep in _grouped(texts, _sweep_key):
        if _hides_differences({text: short[text] for text in sweep}, width):
            short |= _by_differing_words(sweep, width, mark)
    for same in _grouped(texts, short.__getitem__):
        short |= _by_differing_characters(same, width, mark)
    return short


def _sweep_key(text: str) -> Hashable:
    """Return a key that the commands of one sweep have in common."""
    return text.count(" "), *text.split(" ", _LEADING_WORDS)[:_LEADING_WORDS]


def _grouped(texts: Iterable[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    """Return the groups of two or more texts that have the same key."""
    groups = defaultdict(list)
    for text in texts:
        groups[key(text)].append(text)
    return [group for group in groups.values() if len(group) > 1]


def _hides_differences(short: dict[str, str], width: int) -> bool:
    """Return whether shortened commands look the same, or have lost a short word in which they differ.

    For example, a cut through `--seed 12` would leave a misleading `…2`.
    """
    common = set.intersection(*(set(text.split(" ")) for text in short))
    lost = (word for text, cut in short.items() for word in set(text.split(" ")) - common if word not in cut)
    return len(set(short.values())) < len(short) or any(cell_len(word) <= width // 4 for word in lost)


def _by_differing_words(sweep: list[str], width: int, mark: str) -> dict[str, str]:
    """Shorten a sweep's commands to the words in which they differ.

    If there is room, also keep the flag before each of those words, and then the words at the start.
    """
    rows = [text.split(" ") for text in sweep]
    columns = list(zip(*rows, strict=True))
    kept = {index for index, column in enumerate(columns) if len(set(column)) > 1}
    flags = {index - 1 for index in kept if index and _FLAG.fullmatch(rows[0][index - 1])}
    widest = [max(set(column), key=cell_len) for column in columns]
    for more in flags, *({index} for index in range(min(len(columns), width))):
        if cell_len(_only(widest, kept | more, mark)) > width:
            break
        kept |= more
    return {
        text: cut_middle(_only(words, kept, mark), width, mark)
        for text, words in zip(sweep, rows, strict=True)
    }


def _only(words: list[str], kept: set[int], mark: str) -> str:
    """Join the words whose indices are in `kept`, with one `mark` in place of each run of other words."""
    runs = groupby(range(len(words)), kept.__contains__)
    return "".join(" ".join(words[index] for index in run) if is_kept else mark for is_kept, run in runs)


def _by_differing_characters(texts: list[str], width: int, mark: str) -> dict[str, str]:
    """Shorten texts to the characters in which they differ, such as one folder of a long path."""
    start = _common_length(texts)
    from_end = _common_length([text[start:][::-1] for text in texts])
    differing = max(map(len, texts)) - start - from_end
    context = max(0, (width - differing) // 2 - len(mark))
    start, from_end = max(0, start - context), max(0, from_end - context)
    before, after = mark if start else "", mark if from_end else ""
    room = max(1, width - len(before + after))
    return {
        text: f"{before}{cut_middle(text[start : len(text) - from_end], room, mark)}{after}" for text in texts
    }


def _common_length(texts: list[str]) -> int:
    return len(commonprefix(texts))  # noqa: RUF071 (These are texts, and not paths.)
