"""`--grid`: one command, filled in with every combination of some values."""

from __future__ import annotations

import difflib
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence

from hwlease.cli.fixed_devices import fixed_devices_in_command, may_select_devices
from hwlease.errors import UsageError
from hwlease.features.batch.placeholders import BRACES, JOB, NAME, fill_in
from hwlease.features.batch.ranges import Range, parse_value
from hwlease.features.batch.tasks import MOST_JOBS, Command

_EMPTY_VALUE = "''"
"""An empty value must be written as two quotes, so that the stray comma in `lr=1,` can be refused."""
# These are the full-width, ideographic, small and Arabic commas.
_OTHER_COMMA = re.compile(r"[\uff0c\u3001\uff64\ufe50\ufe51\u060c]")
# `seed=1 2 3`, `lr=0.1;0.3` and the lines of `config=$(ls *.yaml)` are lists that lack their commas.
_LIST_WITHOUT_COMMAS = re.compile(r"-?[\d.][\d.eE+-]*(?:[\s;\uff1b]+-?[\d.][\d.eE+-]*)+|\S+(?:\n\S+)+")
# Quotes that the user's shell has not removed are ordinary characters, so `"a,b"` would be split at its
# comma. This pattern finds a comma inside quotes, so that the value can be refused.
_COMMA_IN_QUOTES = re.compile(r"""(?:^|,)\s*(["'])(?:(?!\1)[^,])*(?<!\\),(?:(?!\1).)*\1\s*(?:,|$)""")
# The user's shell replaces `<(COMMAND)` with a path like `/dev/fd/63`.
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/(\d{1,9})\b")
# This finds Python's `{job:03d}` and `{lr:.0e}`, but not Hydra's dictionary `{lr:0.1}`.
_WITH_FORMAT = re.compile(rf"(?<![${{])\{{({NAME}):(?:0\d+|\d*d|\d*\.\d+[efg])\}}")
# In a program such as `print(f"{lr:.2f}")`, the braces are Python's own.
_PYTHON_FORMATTING = re.compile(r"""\bf["']|\.format\(""")


class Grid:
    """The commands of a grid, which are made one at a time, since there may be a million.

    An axis is one `--grid NAME=A,B`. The last axis changes fastest. A grid with no axes has one command.
    """

    def __init__(self, axes: Sequence[str], template: Sequence[str]) -> None:
        self._template = template
        self._typed: dict[str, list[Range | str]] = {}
        for name, values in map(_parse_axis, axes):
            if name in self._typed:
                raise UsageError(f"--grid names {name!r} twice; give all its values at once: {name}=1,2")
            self._typed[name] = values
        used = [found["name"] for word in template for found in BRACES.finditer(word) if found["name"]]
        self._check_names(used)
        self._uses_number = JOB in used and JOB not in self._typed
        sizes = [
            sum(1 if isinstance(each, str) else each.size for each in axis) for axis in self._typed.values()
        ]
        self._size = math.prod(sizes)
        if self._size > MOST_JOBS:
            shape = " x ".join(f"{size:,}" for size in sizes)
            raise UsageError(
                f"a grid of {shape} is more than the {MOST_JOBS:,} jobs that a batch can have; split it"
            )
        self._axes = {name: list(_expand(axis)) for name, axis in self._typed.items()}
        self._check_words(self.texts())

    def _check_words(self, words: Sequence[str]) -> None:
        """Refuse a word of the command, or a value of the grid, that would make a job run wrongly."""
        for word in words:
            if any(_is_inherited(int(fd)) for fd in _DESCRIPTOR_PATH.findall(word)):
                raise UsageError(
                    f"{word:.80} is open only in this process, as after <(...), so no job could use it; "
                    "name a real file, or let each job make its own: -- bash -c 'train <(...)'"
                )
            if word.rpartition("=")[2] == "/dev/stdin":
                raise UsageError("jobs have no stdin to read; save the input in a file, and name that")
            for found in () if _PYTHON_FORMATTING.search(word) else _WITH_FORMAT.finditer(word):
                if found[1] in (JOB, *self._typed):
                    raise UsageError(
                        f"every job would get {found[0]} as it is, since a placeholder takes no format; "
                        f"write {{{found[1]}}}, and for padded numbers use a range such as --grid n=001..100"
                    )
        if any(map(may_select_devices, words)):
            for command, _ in self:
                if problem := fixed_devices_in_command(command):
                    raise UsageError(problem)

    def _check_names(self, used: Sequence[str]) -> None:
        for name in used:
            if name not in (JOB, *self._typed) and (name.isidentifier() or self._resembles_an_axis(name)):
                known = f"the grid has only {', '.join(self._typed)}" if self._typed else "there is no grid"
                raise UsageError(
                    f"the command has {{{name}}}, but {known}; add --grid {name}=..., write {{job}} for the "
                    f"job's number, or write {{{{{name}}}}} if the job should get the braces"
                )
        for name in self._typed:
            if name not in used:
                raise UsageError(
                    f"--grid {name} is not used, so jobs would only repeat; put {{{name}}} in the command, "
                    "with no $ before it, or use --repeat N"
                )

    def _resembles_an_axis(self, name: str) -> bool:
        """Return True if a name with a dot or a dash looks like a misspelt axis, such as `{model.rl}`.

        A name that resembles no axis, as in `{args.lr}` or `{a-z}`, is probably text that the job should get.
        """
        stems = {re.split("[.-]", axis)[0] for axis in self._typed}
        if re.split("[.-]", name)[0] in stems:
            return True
        return bool(difflib.get_close_matches(name, self._typed, n=1, cutoff=0.75))

    def __len__(self) -> int:
        return self._size

    def texts(self) -> list[str]:
        values = itertools.chain(*self._typed.values())
        return [*self._template, *(value for value in values if isinstance(value, str))]

    def __iter__(self) -> Iterator[tuple[Command, None]]:
        for values in itertools.product(*self._axes.values()):
            yield self._fill_in(dict(zip(self._axes, values, strict=True))), None

    def numbered(self, index: int, number: int) -> Command | None:
        return self._fill_in({JOB: str(number), **self.values(index)}) if self._uses_number else None

    def values(self, index: int) -> dict[str, str]:
        chosen = {}
        for name, axis in reversed(self._axes.items()):
            index, position = divmod(index, len(axis))
            chosen[name] = axis[position]
        return chosen

    def longest_values(self) -> dict[str, str]:
        return {name: max(axis, key=len) for name, axis in self._axes.items()}

    def _fill_in(self, values: dict[str, str]) -> Command:
        words = (fill_in(word, values) for word in self._template)
        # An argument that an empty value leaves empty is dropped, as a shell drops an empty $flag.
        kept = [word for word, original in zip(words, self._template, strict=True) if word or not original]
        return tuple(kept) if kept else ("",)


def _expand(axis: Sequence[Range | str]) -> Iterator[str]:
    for each in axis:
        yield from [each] if isinstance(each, str) else each.values()


def _is_inherited(fd: int) -> bool:
    """Return True if this process inherited a descriptor, and it is not stdin, stdout or stderr."""
    try:
        return fd > 2 and os.get_inheritable(fd)
    except OSError:
        return False


def _parse_axis(text: str) -> tuple[str, list[Range | str]]:
    if not (found := re.fullmatch(rf"\s*({NAME})\s*[=\uff1d](.*)", text, re.DOTALL)):
        raise UsageError(f"--grid {text!r:.80} is not a name and its values; write one such as lr=1e-3,1e-4")
    name, typed = found[1], [part for each in re.split(r"(?<!\\),", found[2]) for part in _split_words(each)]
    values = [_strip(value).replace("\\,", ",") for value in typed]
    if not all(values):
        raise UsageError(
            f"--grid {text!r:.80} has an empty value; look for a stray comma, or if you mean it, "
            f'write it as {_EMPTY_VALUE} inside double quotes: "flag={_EMPTY_VALUE},--amp"'
        )
    # `opt=adam, sgd` is a list, but `prompt=a cat, sitting` may be one value.
    if any(value[0].isspace() for value in typed[1:]) and any(len(value.split()) > 1 for value in values):
        raise UsageError(
            f"--grid {text!r:.80} has a space after a comma; remove it, or write \\, for a comma in a value"
        )
    parsed = ["" if value == _EMPTY_VALUE else parse_value(name, _expand_home(value)) for value in values]
    is_one_text = len(values) == 1 and isinstance(parsed[0], str)
    if is_one_text and (_OTHER_COMMA.search(values[0]) or _LIST_WITHOUT_COMMAS.fullmatch(values[0])):
        raise UsageError(
            f"--grid {text!r:.80} looks like a list, but has only one value; put a plain comma (,) between "
            f"the values, or if it is one value, write it in the command in place of {{{name}}}"
        )
    if any(_has_open_bracket(value) for value in values[:-1]) or _COMMA_IN_QUOTES.search(found[2]):
        raise UsageError(
            f"--grid {text!r:.80} has a comma inside brackets or quotes, which would split the value; "
            "write \\, for each such comma, inside quotes: 'sizes=[1\\,2],[3\\,4]'"
        )
    return name, parsed


def _split_words(value: str) -> list[str]:
    """Split a value at non-ASCII commas, such as the Chinese one, if every part is one ASCII word.

    In any other value, such as a Chinese sentence, non-ASCII commas are punctuation and are kept.
    """
    parts = _OTHER_COMMA.split(value)
    return parts if all(part.strip().isascii() and len(part.split()) < 2 for part in parts) else [value]


def _strip(value: str) -> str:
    """Remove the white space around a value. A backslash keeps a space at either end."""
    return re.sub(r"^\\ |\\ $", " ", re.sub(r"(?<![\\\s])\s+$|(?<=\\ )\s+$", "", value.lstrip()))


def _expand_home(value: str) -> str:
    """Expand a leading `~/`. In `data=~/a,~/b`, bash expands only the first, and zsh neither."""
    return os.path.expanduser(value) if value.startswith("~/") else value


def _has_open_bracket(value: str) -> bool:
    return sum(map(value.count, "([{")) > sum(map(value.count, ")]}"))
