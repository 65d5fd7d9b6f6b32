"""A fake host in a folder, with the files and the tool output that a test gives it."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from hwlease._base import waits
from hwlease._base.files import write_atomically
from hwlease._base.fork_server import ForkServer
from hwlease.framework.discovery import discover_all
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.probe import ProbeCache
from hwlease.framework.probing import ReadOptions
from hwlease.host import Host

ANY_ARGUMENTS = "*"


class _Answer(NamedTuple):
    """A fake tool's answer to one call: its stdout, and the shell commands that print it and exit."""

    stdout: str
    script: str


class FakeHost(Host):
    """A host that starts with no devices, files or tools, and has its own lease store and history.

    It is a `Host`, so a test can pass it to a hook. A process that is started with its `environ` sees the
    same host.

    Args:
        folder: Where to keep the host's files. It is created if necessary.
        environ: Variables to add to the host's environment.
    """

    environ: dict[str, str]

    def __init__(self, folder: str | os.PathLike[str], environ: Mapping[str, str] | None = None) -> None:
        self.folder = Path(folder).absolute()
        for part in ("root", "bin", "answers"):
            (self.folder / part).mkdir(parents=True, exist_ok=True)
        self._answers: dict[Path, dict[str, _Answer]] = {}
        inherited = {
            name: os.environ[name] for name in ("PYTHONPATH", "LANG", "TMPDIR") if name in os.environ
        }
        paths = {
            "PATH": "bin",
            "HOME": "home",
            "HWLEASE_SYSROOT": "root",
            "HWLEASE_DIR": "store",
            "HWLEASE_HISTORY": "history.jsonl",
        }
        own = {name: str(self.folder / path) for name, path in paths.items()}
        super().__init__({**inherited, **own, **(environ or {})})

    def add_file(self, path: str, text: str = "") -> Path:
        """Create or replace a file of the host, with any missing folders.

        Args:
            path: The path as a plugin sees it, such as `/dev/acme0`.
            text: The file's content.

        Returns:
            The file's real path, inside the host's `folder`.
        """
        file = Path(self.path(path))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", errors="surrogateescape")
        self._memo.clear()
        return file

    def add_link(self, path: str, target: str) -> None:
        """Create a symbolic link at `path` that points to `target`. Both are paths as a plugin sees them."""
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
        """Install a fake tool, or give an installed one an answer to another call.

        A call that was given no answer exits with 2, as a real tool does for an unknown option.

        Args:
            command: The call to answer, such as `acme-smi --list`. `acme-smi *` answers every call that has
                no answer of its own.
            stdout: What the call prints on stdout.
            stderr: What the call prints on stderr.
            status: Its exit status.
            delay_s: How many seconds it waits before it answers.
            folder: The folder of the host that holds the tool. By default the tool is on PATH.
        """
        name, *arguments = shlex.split(command)
        tool = Path(self.path(folder), name) if folder else self.folder / "bin" / name
        answers = self._answers.setdefault(tool, {})
        answers[" ".join(arguments)] = self._answer(stdout, stderr, status, delay_s)
        self._write_tool(tool, answers)
        self._memo.clear()

    def add_library(self, name: str, file: str | os.PathLike[str]) -> None:
        """Install a copy of a shared library that stands in for the vendor's.

        Args:
            name: What the plugin loads: a bare name such as `libacme.so.1`, or a path on the host.
            file: The compiled stand-in.
        """
        target = Path(self.path(name)) if "/" in name else self.folder / "lib" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
        if "/" not in name:
            self.environ["LD_LIBRARY_PATH"] = str(target.parent)
        self._memo.clear()

    def _answer(self, stdout: str, stderr: str, status: int, delay_s: float = 0) -> _Answer:
        # The script needs full paths, because the host's PATH holds only its fake tools.
        cat, sleep = (shutil.which(name, path=os.defpath) or shutil.which(name) for name in ("cat", "sleep"))
        script = f"{sleep} {delay_s}; " if delay_s else ""
        for text, descriptor in ((stdout, 1), (stderr, 2)):
            if text:
                file = self.folder / "answers" / os.urandom(6).hex()
                file.write_text(text, encoding="utf-8", newline="")
                script += f"{cat} {shlex.quote(str(file))} >&{descriptor}; "
        return _Answer(stdout, f"{script}exit {status}")

    @contextmanager
    def _broken_tools(self, failure: Callable[[str], tuple[str, str, int]]) -> Iterator[None]:
        """Make every tool fail within the `with` block.

        `failure` takes a call's usual stdout, and returns the stdout, stderr and status to give instead.
        """
        for tool, answers in self._answers.items():
            usual = {ANY_ARGUMENTS: "", **{call: answer.stdout for call, answer in answers.items()}}
            broken = {call: self._answer(*failure(stdout)) for call, stdout in usual.items()}
            self._write_tool(tool, broken)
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
        lines = ["#!/bin/sh", log, 'case "$*" in', *exact, "esac", otherwise, ""]
        # A waiting hwlease may run the tool at any moment, and must never find it half written.
        write_atomically(str(tool), "\n".join(lines), mode=0o755)

    def discover(self, *, plugins: Sequence[str] = ()) -> Inventory:
        """Return the inventory that `hwlease.discover` would give on this host if nothing were leased.

        Args:
            plugins: The modules of plugins to use in addition to the installed ones.
        """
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
        """The command line of every call that any process has made to the fake tools, oldest first."""
        log = self.folder / "calls"
        return [line.strip() for line in log.read_text().splitlines()] if log.exists() else []

    @property
    def remarks(self) -> list[str]:
        """The texts that hooks have passed to this object's `note`, followed by those passed to `warn`."""
        return [*self._notes, *self._warnings]
