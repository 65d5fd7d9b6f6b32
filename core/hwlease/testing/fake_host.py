"""A machine made of a folder: files under a root, and tools that print what they are told to."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from hwlease._base import waits
from hwlease._base.fork_server import ForkServer
from hwlease.framework.discovery import discover_all
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.probe import ProbeCache
from hwlease.framework.probing import ReadOptions
from hwlease.host import Host

ANY_ARGUMENTS = "*"


class _Answer(NamedTuple):
    stdout: str
    script: str


class FakeHost(Host):
    """An empty machine in `folder`, with a lease store of its own.

    It is a `Host`, so hooks take it directly. Its `environ` makes any process see the same machine.
    """

    environ: dict[str, str]

    def __init__(self, folder: str | os.PathLike[str], environ: Mapping[str, str] | None = None) -> None:
        self.folder = Path(folder).absolute()
        for part in ("root", "bin", "answers"):
            (self.folder / part).mkdir(parents=True, exist_ok=True)
        self._answers: dict[Path, dict[str, _Answer]] = {}
        kept = {name: os.environ[name] for name in ("PYTHONPATH", "LANG", "TMPDIR") if name in os.environ}
        places = {
            "PATH": "bin",
            "HOME": "home",
            "HWLEASE_SYSROOT": "root",
            "HWLEASE_DIR": "store",
            "HWLEASE_HISTORY": "history.jsonl",
        }
        own = {name: str(self.folder / place) for name, place in places.items()}
        super().__init__({**kept, **own, **(environ or {})})

    def add_file(self, path: str, text: str = "") -> Path:
        """Create or replace a file of the host, and return where it really is."""
        file = Path(self.path(path))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        self._memo.clear()
        return file

    def add_link(self, path: str, target: str) -> None:
        """Create a symbolic link from one path of the host to another, as sysfs has."""
        link = Path(self.path(path))
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(self.path(target))
        self._memo.clear()

    def add_tool(
        self,
        command: str,
        stdout: str = "",
        *,
        stderr: str = "",
        status: int = 0,
        delay_s: float = 0,
        folder: str | None = None,
    ) -> None:
        """Have `command`, such as `acme-smi --list`, give this answer; `acme-smi *` answers any call.

        The tool is on PATH, or in `folder` of the host. Other calls to it fail, as an unknown flag does.
        """
        name, *arguments = shlex.split(command)
        tool = Path(self.path(folder), name) if folder else self.folder / "bin" / name
        answers = self._answers.setdefault(tool, {})
        answers[" ".join(arguments)] = self._answer(stdout, stderr, status, delay_s)
        self._write_tool(tool, answers)
        self._memo.clear()

    def _answer(self, stdout: str, stderr: str, status: int, delay_s: float = 0) -> _Answer:
        cat, sleep = (shutil.which(name, path=os.defpath) or shutil.which(name) for name in ("cat", "sleep"))
        script = f"{sleep} {delay_s}; " if delay_s else ""
        for text, descriptor in ((stdout, 1), (stderr, 2)):
            if text:
                file = self.folder / "answers" / os.urandom(6).hex()
                file.write_text(text, encoding="utf-8", newline="")
                script += f"{cat} {shlex.quote(str(file))} >&{descriptor}; "
        return _Answer(stdout, f"{script}exit {status}")

    @contextmanager
    def _broken_tools(self, harm: Callable[[str], tuple[str, str, int]]) -> Iterator[None]:
        """Meanwhile every call gives the stdout, stderr and status that `harm` makes of its usual stdout."""
        for tool, answers in self._answers.items():
            usual = {ANY_ARGUMENTS: "", **{call: answer.stdout for call, answer in answers.items()}}
            self._write_tool(tool, {call: self._answer(*harm(stdout)) for call, stdout in usual.items()})
        try:
            yield
        finally:
            for tool, answers in self._answers.items():
                self._write_tool(tool, answers)

    def _write_tool(self, tool: Path, answers: Mapping[str, _Answer]) -> None:
        scripts = {call: answer.script for call, answer in answers.items()}
        otherwise = scripts.pop(ANY_ARGUMENTS, f'echo "{tool.name}: invalid option: $*" >&2; exit 2')
        exact = (f"{shlex.quote(call)}) {script};;" for call, script in scripts.items())
        log = f'echo "{tool.name} $*" >> {shlex.quote(str(self.folder / "calls"))}'
        tool.parent.mkdir(parents=True, exist_ok=True)
        # Replaced whole, since a waiting hwlease may run the tool at any moment.
        draft = tool.with_name(f".{tool.name}")
        draft.write_text("\n".join(["#!/bin/sh", log, 'case "$*" in', *exact, "esac", otherwise, ""]))
        draft.chmod(0o755)
        draft.replace(tool)

    def discover(self, *, plugins: Sequence[str] = ()) -> Inventory:
        """What `hwlease.discover` would find on this host, leases aside."""
        with closing(ForkServer()) as forker:
            return waits.run(
                discover_all(
                    Plugins(dict(self.environ), plugins),
                    ProbeCache(forker),
                    ReadOptions(sensors=True, links=True),
                )
            )

    @property
    def calls(self) -> list[str]:
        """Every tool call so far, from any process."""
        log = self.folder / "calls"
        return [line.strip() for line in log.read_text().splitlines()] if log.exists() else []

    @property
    def remarks(self) -> list[str]:
        """What hooks have passed to `note` and `warn`."""
        return [*self._notes, *self._warnings]
