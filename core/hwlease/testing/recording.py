"""A recording: what the plugins read on a host, saved as a folder of text files that its owner can review.

Users keep recordings, so the keys in `recording.json` must never change. They are spelled out here, so that
renaming a Python field cannot change them.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hwlease.errors import UsageError

INDEX = "recording.json"
FORMAT = 1


@dataclass
class Call:
    """One call of a tool, and its result."""

    arguments: list[str]
    stdout: str
    stderr: str
    status: int | None
    """The exit status, or None if the tool hung."""


@dataclass
class Tool:
    """A tool that a plugin looked for, and the calls that were made to it."""

    name: str
    folder: str | None
    """The folder in which the tool was found, or None if it was on PATH."""
    calls: list[Call] = field(default_factory=list)


@dataclass
class Recording:
    """The variables, tools and files that the plugins read on one host.

    Paths are as a plugin sees them, but with symbolic links resolved. The links themselves are in `links`.
    """

    versions: dict[str, str] = field(default_factory=dict)
    found: dict[str, Any] = field(default_factory=dict)
    """What `hwlease ls --json` would have printed."""
    variables: dict[str, str] = field(default_factory=dict)
    tools: list[Tool] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """The text of each file. It is empty if a plugin only checked that the file exists."""
    denied: list[str] = field(default_factory=list)
    """The files that exist but could not be read."""
    folders: dict[str, list[str]] = field(default_factory=dict)
    """The names that were listed in each folder."""
    links: dict[str, str] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        """Write the recording into a folder, and never overwrite a file.

        Each call's stdout gets a file of its own, because a table is hard to read inside JSON.
        """
        texts: dict[str, str] = {}
        tools = []
        for tool in self.tools:
            calls = []
            for call in tool.calls:
                words = re.findall(r"[A-Za-z0-9]+", " ".join([tool.name, *call.arguments]))
                file = f"{len(texts) + 1:02}-{'-'.join(words):.60}.txt"
                texts[file] = call.stdout
                calls.append(
                    {
                        "arguments": call.arguments,
                        "stdout": file,
                        "stderr": call.stderr,
                        "status": call.status,
                    }
                )
            tools.append({"name": tool.name, "folder": tool.folder, "calls": calls})
        index = {
            "format": FORMAT,
            "versions": self.versions,
            "found": self.found,
            "variables": self.variables,
            "tools": tools,
            "files": self.files,
            "denied": self.denied,
            "folders": self.folders,
            "links": self.links,
        }
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in {**texts, INDEX: json.dumps(index, indent=1) + "\n"}.items():
            with open(folder / file, "x", encoding="utf-8", newline="") as stream:
                stream.write(text)

    @classmethod
    def load(cls, folder: Path) -> Recording:
        """Read a saved recording.

        The message of a `UsageError` calls the recording "it", because the caller puts the recording's path
        in front.
        """
        index = json.loads((folder / INDEX).read_text(encoding="utf-8"))
        if index["format"] != FORMAT:
            raise UsageError("it is in a newer format, so upgrade hwlease")
        return cls(
            versions=index.get("versions", {}),
            found=index.get("found", {}),
            variables=index.get("variables", {}),
            tools=[
                Tool(tool["name"], tool["folder"], [_load_call(folder, call) for call in tool["calls"]])
                for tool in index["tools"]
            ],
            files=index.get("files", {}),
            denied=index.get("denied", []),
            folders=index.get("folders", {}),
            links=index.get("links", {}),
        )


def _load_call(folder: Path, saved: dict[str, Any]) -> Call:
    file = folder / saved["stdout"]
    if file.resolve().parent != folder.resolve():
        raise UsageError(f"{saved['stdout']!r} is outside it")
    stdout = file.read_bytes().decode(errors="replace")
    return Call(saved["arguments"], stdout, saved["stderr"], saved["status"])
