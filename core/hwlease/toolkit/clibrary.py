"""Calling a vendor's C library, whose functions return a status and may be missing from an older driver."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from hwlease.errors import DriverError
from hwlease.host import Host
from hwlease.toolkit.sources import Missing

Out = TypeVar("Out")

# `read_array` gives up beyond this many elements. Otherwise it would loop for ever on a broken library that
# always answers "the array is too small".
_LONGEST_ARRAY = 16384


class CallError(DriverError):
    """A library function failed. `status` is what it returned, or None if the library lacks the function."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class CLibrary:
    """A vendor's C library, loaded with ctypes.

    The library's symbols are hidden from other libraries, because vendors reuse names: Iluvatar's library
    exports NVIDIA's `nvml*` functions. `query` and the `read` methods repeat a failed call once, so that a
    brief fault changes no reading.

    Args:
        host: The host that the hook was given.
        candidates: The libraries to try, in order. The first that loads is used. A bare name such as
            `libacme.so.1` goes to the dynamic linker, and a name with a slash is a path on the host.
        statuses: The meaning of each of the library's error codes, for error messages.

    Raises:
        Missing: No candidate is installed.
        DriverError: A candidate is installed, but none loads.
    """

    def __init__(
        self, host: Host, candidates: Iterable[str], statuses: Mapping[int, str] | None = None
    ) -> None:
        self._statuses = statuses or {}
        self._failures: list[CallError] | None = None
        names, broken = list(candidates), []
        for name in names:
            if "/" in name and not host.exists(name):
                continue
            try:
                self._library = ctypes.CDLL(host.path(name) if "/" in name else name, ctypes.RTLD_LOCAL)
                return
            except OSError as error:
                if not str(error).startswith(f"{name}: cannot open shared object file"):
                    broken.append(str(error))
        if broken:
            raise DriverError(f"cannot load {broken[0]}")
        raise Missing(f"{names[0].rpartition('/')[2] if names else 'the library'} is not installed")

    def has(self, function: str) -> bool:
        """Return whether this version of the library has the function."""
        return hasattr(self._library, function)

    def status(self, function: str, *arguments: Any) -> int:
        """Call a function and return its status, even if not 0. Raise `CallError` if it is missing."""
        if not self.has(function):
            raise CallError(f"{function} is missing from this version of the library")
        return int(getattr(self._library, function)(*arguments))

    def call(self, function: str, *arguments: Any) -> None:
        """Call a function, and raise `CallError` if it is missing or returns a status other than 0."""
        if status := self.status(function, *arguments):
            raise self._error(function, status)

    def query(self, function: str, *arguments: Any) -> None:
        """Do what `call` does for a function that only reads, and repeat it once if it fails."""
        if self.status(function, *arguments):
            self.call(function, *arguments)

    @contextmanager
    def errors(self, ignored: Container[int | None] = ()) -> Iterator[list[str]]:
        """Give a list that, after the `with` block, says why each `read` call in the block failed.

        Args:
            ignored: The statuses to leave out of the list, such as "not supported". A function that the
                library lacks is always left out.
        """
        messages: list[str] = []
        failures: list[CallError] = []
        self._failures = failures
        try:
            yield messages
        finally:
            self._failures = None
            messages += [str(each) for each in failures if each.status and each.status not in ignored]

    def read(self, kind: type[Out], function: str, *arguments: Any) -> Out | None:
        """Call a function that writes its result through its last argument, a pointer.

        Args:
            kind: The ctypes type of the result, such as a structure.
            function: The function's name.
            *arguments: The arguments that come before the pointer.

        Returns:
            The result, or None if the function is missing or fails.
        """
        out: Any = kind()
        return out if self._succeeds(function, *arguments, ctypes.byref(out)) else None

    def read_int(self, kind: Any, function: str, *arguments: Any) -> int | None:
        """Do what `read` does for a ctypes integer type, and return the result as an `int`, or None."""
        out = self.read(kind, function, *arguments)
        return None if out is None else int(out.value)

    def read_text(self, size: int, function: str, *arguments: Any) -> str | None:
        """Call a function whose last two arguments are a text buffer and its length.

        Args:
            size: The length of the buffer in bytes.
            function: The function's name.
            *arguments: The arguments that come before the buffer.

        Returns:
            The text without surrounding white space, or None if it is empty or the function is missing or
                fails.
        """
        buffer = ctypes.create_string_buffer(size + 1)
        filled = self._succeeds(function, *arguments, buffer, ctypes.c_size_t(size))
        return (buffer.value.decode(errors="replace").strip() or None) if filled else None

    def read_array(
        self, kind: Any, function: str, *arguments: Any, too_small: int, count_last: bool = False
    ) -> list[Any] | None:
        """Call a function whose last two arguments are a pointer to a count and an array to fill.

        Args:
            kind: The ctypes type of the array's elements.
            function: The function's name.
            *arguments: The arguments that come before the count and the array.
            too_small: The status that asks for a longer array. The call is then repeated with one.
            count_last: Whether the function takes the array first and the count after it.

        Returns:
            The elements, or None if the function is missing, fails, or still asks for more when the array
                would exceed 16,384 elements.
        """

        def fill(count: Any, array: Any) -> int:
            return self.status(function, *arguments, *((array, count) if count_last else (count, array)))

        try:
            return self._grow_array(kind, function, fill, too_small)
        except CallError as error:
            self._record(error)
            return None

    def _grow_array(
        self, kind: Any, function: str, fill: Callable[[Any, Any], int], too_small: int
    ) -> list[Any]:
        """Call `fill(count_pointer, array)` with longer arrays until the elements fit, and return them."""
        capacity, may_repeat = 32, True
        while capacity <= _LONGEST_ARRAY:
            count, array = ctypes.c_uint32(capacity), (kind * capacity)()
            status = fill(ctypes.byref(count), array)
            if status == 0 and count.value <= capacity:
                return list(array[: count.value])
            if status in (0, too_small):
                capacity = 2 * max(capacity, count.value)
            elif may_repeat:
                may_repeat = False
            else:
                break
        raise self._error(function, status or too_small)

    def _succeeds(self, function: str, *arguments: Any) -> bool:
        try:
            self.query(function, *arguments)
        except CallError as error:
            self._record(error)
            return False
        return True

    def _error(self, function: str, status: int) -> CallError:
        meaning = f" ({self._statuses[status]})" if status in self._statuses else ""
        return CallError(f"{function} returned {status}{meaning}", status)

    def _record(self, error: CallError) -> None:
        if self._failures is not None:
            self._failures.append(error)
