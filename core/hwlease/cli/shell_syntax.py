"""The structure of a line of shell: its quotes, commands and pipelines.

Syntax errors are left for the shell to find. This module expands nothing and runs nothing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

ASSIGNED_OUTPUT = re.compile(r'\w+=("?)\$\((?!\()((?:(?!="?\$\().)*)\)\1')
"""Matches a word such as `loss=$(evaluate)`, unless it has a second such assignment inside."""

# Each key of `_NEXT_MARK` is the mark that opened the current quoted part, or "" outside all quotes. Its
# pattern finds the next mark that has a meaning in that part: an opening or closing mark, or a backslash.
_IN_COMMANDS = r"""\\.?|\$['({]|['"`]|(?<![^\s;&|(])\#"""
_NEXT_MARK = {
    # `((1 | 2))`, `<(sort a | uniq)`, `A=(1 2)` and `@(a|b)` are single words, unlike a subshell.
    "": re.compile(rf"{_IN_COMMANDS}|\((?=\()|(?<=[<>=@?*+])\("),
    "(": re.compile(r"""\\.?|\$['({]|['"`()]"""),
    "${": re.compile(r"""\\.?|\$['({]|['"`}]"""),
    '"': re.compile(r'\\.?|\$[({]|["`]'),
    "`": re.compile(r"\\.?|`"),
    "$'": re.compile(r"\\.?|'"),
    "'": re.compile("'"),
}
_CLOSING_MARK = {"(": ")", "${": "}", '"': '"', "`": "`", "$'": "'", "'": "'"}
# A redirection such as `2>&1`, `&>log` or `>|log` counts as a word.
_TOKEN = re.compile(r"(?:\d?[<>]+[&|]?|&>+)[^\s;&|()<>]*|[^\s;&|()<>]+|;;&?|;&|&&|\|[|&]?|[;&()]")
_SEPARATORS = (";", "&", "&&", "||")
_PIPES = ("|", "|&")
_CASE_SEPARATORS = (";;", ";;&", ";&")
_CLAUSE_STARTS = ("then", "elif", "else", "do")
_COMPOUND_ENDS = {"(": ")", "{": "}", "if": "fi"} | dict.fromkeys(("for", "select", "while", "until"), "done")
_ENDS = ("", "esac", *_CASE_SEPARATORS, *_COMPOUND_ENDS.values())
_DEEPEST_NESTING = 32
"""This keeps the parser, and the code that walks its result, within Python's recursion limit."""


class Quoting:
    """Follows the quotes and substitutions of a command, which may arrive in several pieces."""

    def __init__(self) -> None:
        self._open = [""]

    @property
    def innermost(self) -> str:
        """The mark that opened the current quoted part, such as `'`, or an empty string outside quotes."""
        return self._open[-1]

    @property
    def in_double_quotes(self) -> bool:
        return '"' in self._open

    def mask(self, text: str) -> str:
        """Return the next piece of a command, with `_` for each quoted, escaped or substituted character.

        Positions stay the same, except that a comment is cut off. A backslash outside quotes is kept.
        """
        parts, position = [], 0
        while found := _NEXT_MARK[self._open[-1]].search(text, position):
            mark, place = found[0], self._open[-1]
            parts.append("_" * (found.start() - position) if place else text[position : found.start()])
            if mark == "#":
                return "".join(parts)
            position = found.end()
            parts.append(mark[0].ljust(len(mark), "_") if mark[0] == "\\" and not place else "_" * len(mark))
            if mark == _CLOSING_MARK.get(place):
                self._open.pop()
            elif mark[0] != "\\":
                self._open.append("(" if mark == "$(" else mark)
        return "".join([*parts, "_" * (len(text) - position) if self._open[-1] else text[position:]])


@dataclass
class Stage:
    """One command of a pipeline, with its position in the line."""

    start: int
    end: int
    words: list[tuple[int, str]] = field(default_factory=list)
    """The position and text of each word of a simple command."""
    body: list[Pipeline] = field(default_factory=list)
    """The pipelines inside a compound command, such as a loop or a subshell."""
    pipe: str = ""
    """The `|` or `|&` after this stage. It is empty for the last stage."""


@dataclass
class Pipeline:
    """One or more commands that are joined by pipes."""

    stages: list[Stage]
    is_tested: bool
    """Whether the line tests this pipeline's status, as for `a` in `if a`, `! a` and `a || b`."""
    is_in_background: bool = False
    """Whether an `&` follows the pipeline."""


def parse(text: str, is_bash: bool = True) -> list[Pipeline] | None:
    """Return the outermost pipelines of a line, or None if its structure is not understood."""
    quoting = Quoting()
    parser = _Parser(text, quoting.mask(text), is_bash)
    pipelines = parser.read_list()
    return None if quoting.innermost or parser.token or parser.is_too_deep else pipelines


def simple_commands(pipelines: list[Pipeline]) -> Iterator[list[str]]:
    """Yield the words of each simple command, at any depth. They still have their quotes."""
    for pipeline in pipelines:
        for stage in pipeline.stages:
            yield [word for _, word in stage.words]
            yield from simple_commands(stage.body)


class _Parser:
    """A recursive descent parser for the shell's lists, pipelines and compound commands."""

    def __init__(self, text: str, masked: str, is_bash: bool) -> None:
        self._text, self._tokens = text, _TOKEN.finditer(masked)
        # In /bin/sh, `time` is an ordinary program.
        self._prefixes = ("!", "time", "-p") if is_bash else ("!",)
        self.token, self._start, self._previous_end = "", 0, 0
        self._depth, self.is_too_deep = 0, False
        self._advance()

    def _advance(self) -> None:
        self._previous_end = self._start + len(self.token)
        found = next(self._tokens, None)
        self.token, self._start = (found[0], found.start()) if found else ("", self._previous_end)

    def _skip_past(self, token: str) -> None:
        while self.token not in (token, ""):
            self._advance()
        self._advance()

    def read_list(self) -> list[Pipeline]:
        """Read pipelines up to the end of the line, or of the compound command around them."""
        pipelines: list[Pipeline] = []
        chain_start = clause_start = 0
        while self.token not in _ENDS:
            if self.token not in (*_SEPARATORS, *_CLAUSE_STARTS):
                pipelines.append(self._read_pipeline())
                continue
            tested_from = {"||": chain_start, "then": clause_start, "do": clause_start}.get(self.token)
            if tested_from is not None:
                for pipeline in pipelines[tested_from:]:
                    pipeline.is_tested = True
            if self.token == "&" and pipelines:
                pipelines[-1].is_in_background = True
            if self.token != "&&":
                chain_start = len(pipelines)
            if self.token not in _SEPARATORS:
                clause_start = len(pipelines)
            self._advance()
        return pipelines

    def _read_pipeline(self) -> Pipeline:
        is_negated = False
        while self.token in self._prefixes:
            is_negated |= self.token == "!"
            self._advance()
        stages = [self._read_stage()]
        while self.token in _PIPES:
            stages[-1].pipe = self.token
            self._advance()
            stages.append(self._read_stage())
        return Pipeline(stages, is_negated)

    def _read_stage(self) -> Stage:
        self._depth += 1
        if self._depth > _DEEPEST_NESTING:
            self.is_too_deep = True
            self._skip_past("")
        stage = self._read_command()
        self._depth -= 1
        return stage

    def _read_command(self) -> Stage:
        stage, first = Stage(self._start, self._start), self.token
        if first in _COMPOUND_ENDS:
            self._advance()
            stage.body = self.read_list()
            self._advance()
        elif first == "case":
            self._skip_past("in")
            while self.token not in ("esac", ""):
                self._skip_past(")")
                stage.body += self.read_list()
                if self.token in _CASE_SEPARATORS:
                    self._advance()
            self._advance()
        elif first == "[[":
            self._skip_past("]]")
        is_compound = self._start != stage.start
        while self.token not in ("", ")", *_SEPARATORS, *_PIPES, *_CASE_SEPARATORS):
            if is_compound and self.token in (*_ENDS, *_CLAUSE_STARTS):
                break  # No semicolon is needed after a compound command, as in `{ (a) }`.
            if self.token == "(" or (first == "function" and self.token == "{"):
                if self.token == "(":  # This defines a function, as in `f() { a; }`.
                    self._skip_past(")")
                stage.body = [Pipeline([self._read_stage()], is_tested=False)]
                break
            stage.words.append((self._start, self._text[self._start : self._start + len(self.token)]))
            self._advance()
        stage.end = self._previous_end
        return stage
