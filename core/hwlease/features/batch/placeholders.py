"""The placeholders, such as `{lr}` and `{job}`, in a grid's command, a file's lines and `--name`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from hwlease.cli.shell_syntax import Quoting

JOB = "job"
"""The placeholder for a job's number."""
NAME = r"[^\W\d]\w*(?:[.-]\w+)*"
# `{name}` is filled in. `${name}` is left for a shell, and `{{name}}` becomes the text `{name}`.
BRACES = re.compile(rf"\{{(?P<literal>\{{{NAME}\}})\}}|(?<!\$)\{{(?P<name>{NAME})\}}")
_JOB_BRACES = re.compile(r"\{\{job\}\}|(?<![$\\])\{job\}")


def fill_in(text: str, values: Mapping[str, str]) -> str:
    """Replace each placeholder that has a value."""
    if "{" not in text:
        return text
    return BRACES.sub(lambda found: found["literal"] or values.get(found["name"], found[0]), text)


def number_line(line: str, number: int) -> str:
    """Replace `{job}` in a line of shell wherever a variable would be expanded.

    Single quotes often hold another program's code, as in `jq '{job}'`, so they are left alone.
    """
    quoting, scanned = Quoting(), 0

    def replacement(found: re.Match[str]) -> str:
        nonlocal scanned
        quoting.mask(line[scanned : found.start()])
        scanned = found.start()
        if quoting.innermost.endswith("'"):
            return found[0]
        return "{job}" if found[0].startswith("{{") else str(number)

    return _JOB_BRACES.sub(replacement, line)
