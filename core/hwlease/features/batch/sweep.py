"""Recording which sweep a log folder belongs to, so that `--resume` refuses another sweep's results."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable
from typing import Any

from hwlease.cli.fixed_devices import DEVICE_VARIABLE
from hwlease.errors import UsageError
from hwlease.features.batch.tasks import Task, portable

SWEEP_FILE = "sweep.json"

_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
# These variables differ from one login or cluster allocation to the next, so they are not compared.
_CHANGES_BY_ITSELF = re.compile(
    rf"{DEVICE_VARIABLE}|(?:HWLEASE|SLURM(?!_ARRAY_TASK_ID)|PBS|LSB|SSH|XDG)_\w*|\w*PATH|TMPDIR|HOSTNAME|(?:OLD)?PWD"
    r"|SHLVL|_"
)


class Sweep:
    """What a batch's commands depend on besides their text: their file, the current folder and variables.

    Args:
        file: The batch file, or None for a grid. Stdin and other pipes have no name, and match any file.
        folder: The log folder.
    """

    def __init__(self, file: str | None, folder: str) -> None:
        self._folder, self._path = folder, os.path.join(folder, SWEEP_FILE)
        try:
            self._places = {"cwd": self._names_of(os.getcwd())}
        except FileNotFoundError:
            raise UsageError(
                "the current folder has been deleted; `cd` to one for the jobs to run in"
            ) from None
        if file is not None and file != "-" and os.path.isfile(file):
            self._places["file"] = self._names_of(file)
        self._variables: dict[str, str] = {}

    def _names_of(self, path: str) -> list[str]:
        """Return a path in two forms: absolute, and relative to the log folder.

        The absolute form still matches if only the log folder is moved, and the relative form if both are.
        """
        real = os.path.realpath(path)
        return [portable(real), portable(os.path.relpath(real, os.path.realpath(self._folder)))]

    def require_same(self, succeeded: Iterable[Task]) -> None:
        """Raise `UsageError` if the folder has the results of another sweep.

        `succeeded` are the tasks that `--resume` would skip.

        If the folder's sweep came from a file and this batch reads stdin, the recorded path is kept, so that
        `to_json` writes it again. The same goes for variables that this batch's commands do not name.
        """
        places, variables = self._read()
        for key, wording in ("file", "of"), ("cwd", "of jobs that ran in"):
            ours, theirs = self._places.get(key), places.get(key)
            if ours and theirs and ours[0] != theirs[0] and ours[1:] != theirs[1:]:
                raise self._refusal(f"{wording} {theirs[0]}")
        self._places, self._variables = places | self._places, variables
        if changed := {name for name, digest in variables.items() if digest != _digest(name)}:
            for task in succeeded:
                if names := changed.intersection(_VARIABLE.findall(task.text)):
                    raise self._refusal(f"of jobs that had another value of ${min(names)}")

    def _read(self) -> tuple[dict[str, list[str]], dict[str, str]]:
        try:
            with open(self._path, "rb") as file:
                stored: dict[str, Any] = json.load(file)
            places = {key: list(stored[key]) for key in ("cwd", "file") if stored.get(key)}
            return places, dict(stored["variables"])
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            # The file is missing if release 0.1.0 made the folder, or if the user has deleted the file in
            # order to resume a sweep that has changed. There is then nothing to compare.
            return {}, {}

    def _refusal(self, whose: str) -> UsageError:
        return UsageError(
            f"{self._folder} has the results {whose}, so this looks like another sweep; give it its own "
            f"folder with --logs, or if it is the same sweep, delete {self._path} and add --resume"
        )

    def to_json(self, texts: Iterable[str]) -> str:
        """Return the contents of the sweep's file. `texts` are the commands, which may name variables."""
        names = {name for text in texts if "$" in text for name in _VARIABLE.findall(text)}
        variables = {name: _digest(name) for name in sorted(names) if not _CHANGES_BY_ITSELF.fullmatch(name)}
        return json.dumps({"schema": 1, **self._places, "variables": self._variables | variables}) + "\n"


def _digest(name: str) -> str:
    """Hash a variable's value. The hash has only three bytes, too few to recover a secret token from."""
    return hashlib.blake2b(os.environb.get(os.fsencode(name), b""), digest_size=3).hexdigest()
