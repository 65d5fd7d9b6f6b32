"""Replacing the private names in a recording's paths and cgroups with placeholders such as `name1`.

Any name in a path may be that of a user, a project or a customer, so only names known to be public are kept.
A name gets the same placeholder in every path, so that the paths still fit together in a replay.
"""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from hwlease.testing.recording import Recording

_STANDARD_NAME = re.compile(
    r"\.{0,2}|~|\$\{?HOME\}?|s?bin|lib(32|64|exec)?|usr|local|opt|etc|var|run|tmp|mnt|srv|share|include|log|root|home\d?"
    r"|dev|shm|proc|sys|fs|cgroup2?|unified|systemd|cpu(,cpu)?acct|cpu(set)?|memory|pids"
    r"|(system|user|machine)\.slice|[Xx]org"
    r"|(site|dist)-packages|python[\d.]*|\w+-linux-gnu|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so[\d.]*"
    # `user1` and `host1` are placeholders that `private_words.py` has already put into the path.
    r"|(user|host)\d{1,3}"
)
_SYSTEM_PATH = re.compile(
    r"/(proc|sys(?!/fs/cgroup)|dev(?!/(shm|mqueue|hugepages)/))(/.*)?"
    r"|(/usr)?/(s?bin|lib(32|64)?(/\w+-linux-gnu)?)/[^/]+"
)
_VENDOR_FOLDERS = ("/opt", "/usr/local")

# This matches one name in a path. In running text, a name ends at a space or at punctuation. The escape is
# allowed because systemd writes a dash in a cgroup's name as \x2d.
_NAME = r"""(?:\\x[0-9a-f]{2}|[^\s/\\:;,='"`<>|()\[\]{}])+"""
# This matches where a path can start. That may be directly after a colour code, a `\n` in JSON or Chinese
# text, but not after a letter, as in `N/A`, or after the `<` of a closing XML tag.
_START = r"(?:(?<![\w<)\]%/])|(?<=//)|(?<=\dm)|(?<=\\[nt])|(?<=[^\x00-\x7f])(?=/[a-z]))"
# The slash after a folder shows where its name ends. So that name may have a few spaces, as in `Jane Doe/`,
# or punctuation, as in `lr=0.1,seed=2/` and `run (old)/`. In `/bin:~/bin`, the colon separates two paths.
_PUNCTUATED = rf"[(\[]?{_NAME}(?:[:;,='()\[\]]+(?!~|\.\.?/){_NAME})*[)\]]?"
_FOLDER = rf"{_PUNCTUATED}(?: {_PUNCTUATED}){{0,2}}"
_REST = rf"(?:{_FOLDER}/+)*(?:{_NAME})?"
# A path may begin with `~ada`, `$HOME`, `${HOME}` or dots in place of a slash.
_BASE = r"~\w*|\$\w+|\$\{\w+\}|\.\.?"
# A URL may hold a password, or the name of a private server or bucket, and no plugin reads one.
_URL = r"""\b(?!file:)(?P<scheme>[a-z][a-z\d+]{1,9}://)(?:[^\s"'`<>|\\]*[\w/=])?"""
_PATH_FORMS = (
    # A path in quotes runs up to the closing quote.
    r"""(?<=['"`])/[^\W\d][^\n:'"`\\]*(?=['"`])""",
    # An unquoted path must have letters, and either a second name or a colon after it. Otherwise the `/300W`
    # in a table's `35W /300W` would count as a path.
    rf"{_START}(?=\S{{0,80}}[^\W\d]{{2}})(?:(?:{_BASE}|/{_NAME})/+{_REST}|/{_NAME}(?=: ))",
    # A relative path is recognized by its file's extension.
    r"(?<![\w./-])[\w.-]+(?:/[\w.-]+)+\.(?:so|py|sh|conf|json|log)\b",
)


def names_in_source(packages: Iterable[str]) -> set[str]:
    """Return the names in the string constants of these packages, as `hyhal` in `"/opt/hyhal"`.

    These names are public. A replay needs them, because the plugin will look for the same paths again.
    """
    names: set[str] = set()
    for package in packages:
        with suppress(ImportError, ValueError, OSError):
            if not (spec := importlib.util.find_spec(package)):
                continue
            files = [
                file for each in spec.submodule_search_locations or () for file in Path(each).rglob("*.py")
            ]
            for file in files or [Path(spec.origin or "")]:
                for constant in re.findall(r"""["']([^\s"']+)(?=["'])""", file.read_text(errors="replace")):
                    names.update(constant.split("/"), re.findall(r"^[A-Za-z]{3,}", constant))
    return names


class PathRedactor:
    """Hides the private names in one recording's paths.

    Args:
        recording: The recording, which shows where the cgroups are mounted and which paths to expect in text.
        public: Names to keep.
    """

    def __init__(self, recording: Recording, public: Collection[str]) -> None:
        self._public = public
        self._placeholders: dict[str, str] = {}
        mounts = (line.split() for line in recording.files.get("/proc/mounts", "").splitlines())
        self._cgroup_mounts = [
            fields[1].replace("\\040", " ")
            for fields in mounts
            if fields[2:3] in (["cgroup"], ["cgroup2"], ["cpuset"])
        ]
        # Collect the paths that the recording itself names. They are replaced wherever they occur in text,
        # even if `_PATH_FORMS` would miss them because they have spaces, colons or just one name.
        known = {
            path: self.path(path)
            for path in (*recording.files, *recording.folders, *recording.links.values())
        }
        for name, value in recording.variables.items():
            known[value] = self.variable(name, value)
        for path, text in recording.files.items():
            for group in _cgroups_in(path, text):
                known[group] = self._cgroup(group)
                # A tool may also print one part of a cgroup's path, such as `train-acme.service`. Parts with
                # no punctuation are skipped, since a plain word such as `default` could occur by chance.
                known |= {
                    name: self._name(name) for name in group.split("/") if re.search(r"\w[-_.]\w", name)
                }
        self._known = {text: hidden for text, hidden in known.items() if text != hidden and len(text) > 3}
        listed = "|".join(map(re.escape, sorted(self._known, key=len, reverse=True))) or "(?!)"
        known_path = rf"(?<![\w/])(?:{listed})(?!\.?[\w@+~-])(?:/+{_REST})?"
        self._pattern = re.compile(rf"{_URL}|{known_path}|{'|'.join(_PATH_FORMS)}")

    def path(self, path: str) -> str:
        """Return a path with its private names replaced."""
        for mount in self._cgroup_mounts:
            if path.startswith(f"{mount}/"):
                return self.path(mount) + self._cgroup(path.removeprefix(mount))
        if _SYSTEM_PATH.fullmatch(path):
            return path
        names = path.split("/")
        return "/".join(
            self._vendors_name(name) if "/".join(names[:at]) in _VENDOR_FOLDERS else self._name(name)
            for at, name in enumerate(names)
        )

    def text(self, text: str) -> str:
        """Return a tool's output or a message with the private names in its paths replaced."""
        return self._pattern.sub(self._replace, text)

    def variable(self, name: str, value: str) -> str:
        """Return a variable's value with its private names replaced, if it is a path or a list of paths."""
        is_path = value.startswith(("/", ".", "~")) or name.endswith(("_HOME", "_DIRECTORY"))
        return ":".join(map(self.path, value.split(":"))) if is_path else value

    def file(self, path: str, text: str) -> str:
        """Return a file's text with the private names in its paths or cgroups replaced."""
        if path.startswith("/sys/") and "\0" in text:
            # In a binary file such as AMD's gpu_metrics, a byte may be a slash by chance.
            return text
        if _cgroups_in(path, text):
            return re.sub(r"/.*", lambda group: self._cgroup(group[0]), text)
        if path.endswith(("/mounts", "/mountinfo")):
            return re.sub(r"/\S*", lambda folder: self.path(folder[0].replace("\\040", " ")), text)
        return self.text(text)

    def _replace(self, found: re.Match[str]) -> str:
        if scheme := found["scheme"]:
            return scheme + self._name(found[0].removeprefix(scheme))
        first, space, rest = found[0].partition(" ")
        if space and _SYSTEM_PATH.fullmatch(first) and found[0] not in self._known:
            # The match is a system path followed by ordinary words, since system paths have no spaces. Those
            # words may contain a private path, so search them again.
            return f"{first} {self.text(rest)}"
        path = found[0].rstrip(".")
        return (self._known.get(path) or self.path(path)) + found[0].removeprefix(path)

    def _cgroup(self, group: str) -> str:
        """Hide the private names in a cgroup's path, even if it looks like a system path (`/dev/job`)."""
        return "/".join(map(self._name, group.split("/")))

    def _vendors_name(self, name: str) -> str:
        """Hide the name of a folder in /opt or /usr/local, but keep the prefix that a plugin looks for.

        If `dtk` is public, `dtk-24.04` stays as it is and `dtk-jane` becomes `dtk-name1`.
        """
        prefix, rest = re.findall(r"([A-Za-z]*)(.*)", name, re.S)[0]
        if not prefix or prefix not in self._public:
            return self._name(name)
        return name if re.fullmatch(r"[-_.\d]*", rest) else f"{prefix}-{self._name(name)}"

    def _name(self, name: str) -> str:
        if name in self._public or _STANDARD_NAME.fullmatch(name):
            return name
        return self._placeholders.setdefault(name, f"name{len(self._placeholders) + 1}")


def _cgroups_in(path: str, text: str) -> list[str]:
    """Return the cgroups that a file such as /proc/self/cgroup names. Any other file names none."""
    return re.findall(r"/.*", text) if re.fullmatch(r"/proc/.+/(cgroup|cpuset)", path) else []
