"""`--grid`: one command, filled in with every combination of some values."""

from __future__ import annotations

import difflib
import itertools
import math
import re
from collections.abc import Iterator, Sequence

from hwlease.errors import UsageError
from hwlease.features.batch.tasks import MOST_JOBS, Command

_NAME = r"[^\W\d]\w*(?:[.-]\w+)*"
# `{name}` is filled in. `${name}` is left for a shell, and `{{name}}` becomes the text `{name}`.
_BRACES = re.compile(rf"\{{(?P<literal>\{{{_NAME}\}})\}}|(?<!\$)\{{(?P<name>{_NAME})\}}")
_EMPTY_VALUE = "''"
"""An empty value must be written like this, so that the stray comma in `lr=1,` can be refused."""


class Grid:
    """The commands of a grid, each made only when it is needed.

    An axis is one `--grid NAME=A,B`. The last axis changes fastest.
    """

    def __init__(self, axes: Sequence[str], template: Sequence[str]) -> None:
        self._template = template
        self._axes: dict[str, list[str]] = {}
        for name, values in map(_parse_axis, axes):
            if name in self._axes:
                raise UsageError(f"--grid names {name!r} twice; give all its values at once: {name}=1,2")
            self._axes[name] = values
        self._check_names()
        self._size = math.prod(map(len, self._axes.values()))
        if self._size > MOST_JOBS:
            shape = " x ".join(str(len(values)) for values in self._axes.values())
            raise UsageError(
                f"a grid of {shape} is more than the {MOST_JOBS:,} jobs that a batch can have; split it"
            )

    def _check_names(self) -> None:
        used = [found["name"] for word in self._template for found in _BRACES.finditer(word) if found["name"]]
        for name in used:
            if name not in self._axes and (name.isidentifier() or self._resembles_an_axis(name)):
                raise UsageError(
                    f"the command has {{{name}}}, but the grid has only {', '.join(self._axes)}; "
                    f"add --grid {name}=..., or write {{{{{name}}}}} if the job should get the braces"
                )
        for name in self._axes:
            if name not in used:
                raise UsageError(
                    f"--grid {name} is not used, so jobs would only repeat; put {{{name}}} in the command, "
                    "with no $ before it"
                )

    def _resembles_an_axis(self, name: str) -> bool:
        """Return True if a name with a dot or a dash looks like a misspelt axis, such as `{model.rl}`.

        Other such names, as in `{args.lr}` or `{a-z}`, are probably text that the job should get.
        """
        stems = {re.split("[.-]", axis)[0] for axis in self._axes}
        if re.split("[.-]", name)[0] in stems:
            return True
        return bool(difflib.get_close_matches(name, self._axes, n=1, cutoff=0.75))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[tuple[Command, None]]:
        for values in itertools.product(*self._axes.values()):
            yield self._fill_in(dict(zip(self._axes, values, strict=True))), None

    def _fill_in(self, values: dict[str, str]) -> Command:
        def replacement(found: re.Match[str]) -> str:
            return found["literal"] or values.get(found["name"], found[0])

        words = (_BRACES.sub(replacement, word) if "{" in word else word for word in self._template)
        # An argument that an empty value leaves empty is dropped, as a shell drops an empty $flag.
        kept = [word for word, original in zip(words, self._template, strict=True) if word or not original]
        return tuple(kept) if kept else ("",)


def _parse_axis(text: str) -> tuple[str, list[str]]:
    name, equals, listed = text.partition("=")
    if not equals or not re.fullmatch(_NAME, name):
        raise UsageError(f"--grid {text!r:.80} is not a name and its values; write one such as lr=1e-3,1e-4")
    values = [value.replace("\\,", ",") for value in re.split(r"(?<!\\),", listed)]
    if not all(values):
        raise UsageError(
            f"--grid {text!r:.80} has an empty value; look for a stray comma, or if you mean it, "
            f'write it as {_EMPTY_VALUE} inside double quotes: "flag={_EMPTY_VALUE},--amp"'
        )
    if any(value[0].isspace() for value in values[1:]):
        raise UsageError(
            f"--grid {text!r:.80} has a space after a comma; remove it, or write \\, for a comma in a value"
        )
    if any(_has_open_bracket(value) for value in values[:-1]):
        raise UsageError(
            f"--grid {text!r:.80} has a comma inside brackets, which would split the value; "
            "write \\, for each such comma, inside quotes: 'sizes=[1\\,2],[3\\,4]'"
        )
    return name, ["" if value == _EMPTY_VALUE else value for value in values]


def _has_open_bracket(value: str) -> bool:
    return sum(map(value.count, "([{")) > sum(map(value.count, ")]}"))
