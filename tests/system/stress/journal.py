"""Counts and failures from all processes of a stress run."""

import os

_FAILURES = "failures"


class Journal:
    """One file for each kind of event. An entry is one append, so a suspended process blocks nobody."""

    def __init__(self, folder, events=()):
        """Open all files now, since workers that have changed their uid could not open them later."""
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT
        self._files = {name: os.open(f"{folder}/{name}", flags, 0o600) for name in (_FAILURES, *events)}

    def count(self, event):
        os.write(self._files[event], b".")

    def total(self, event):
        return os.fstat(self._files[event]).st_size

    def fail(self, text):
        os.write(self._files[_FAILURES], f"{text.rstrip()}\n".encode())

    def failures(self):
        return os.pread(self._files[_FAILURES], self.total(_FAILURES), 0).decode()
