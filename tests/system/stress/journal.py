"""Counts and failures from all processes. Each entry is one append, so no kill or stop can hold up others."""

import os

_FAILURES = "failures"


class Journal:
    def __init__(self, folder, events=()):
        """Opens its files at once: forked processes of other users could not."""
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
