"""Pickling tasks and results with cloudpickle, with fixes for objects that it refuses or gets wrong."""

from __future__ import annotations

import functools
import io
import linecache
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from itertools import count
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle

Pieces = list[bytes | memoryview]

_CachedFunction = type(functools.cache(len))
_cache_numbers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
_next_cache_number = count()
_caches: dict[int, Any] = {}
"""In a worker, the copy of each cached function that the program has sent."""
_sent_classes: WeakValueDictionary[int, type] = WeakValueDictionary()
"""In the program, the classes that have been sent to workers, by their ids."""


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles into a list of pieces. A large array is a piece of its own, and is not copied."""

    def __init__(self) -> None:
        self._pieces: Pieces = []
        # `file` must not refer to this object. That would be a reference cycle, which would keep a large
        # pickle in memory until the next garbage collection.
        file = SimpleNamespace(write=functools.partial(_add_piece, self._pieces))
        super().__init__(file, protocol=5)

    def pieces_of(self, value: object) -> Pieces:
        self.dump(value)
        return self._pieces

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return _reduce_exception(value)
        if isinstance(value, _CachedFunction) and _is_unimportable(value):
            number = _cache_numbers.setdefault(value, next(_next_cache_number))
            return _cached_function, (number, value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:
            # Before Python 3.12 it holds a lock, which cannot be pickled.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if _is_module_of_subclass(value):
            return import_module, (value.__name__,)
        if isinstance(value, CodeType):
            # Some releases of cloudpickle drop the file's name, without which a traceback shows no source.
            make_code, arguments = self.dispatch_table[CodeType](value)
            return _code_in_file, (make_code, arguments, value.co_filename, _cell_source(value.co_filename))
        return super().reducer_override(value)


class TaskPickler(Pickler):
    """Pickles a call in the program, and notes the classes and functions whose code has to go with it."""

    def __init__(self) -> None:
        super().__init__()
        self.classes: dict[int, type] = {}
        """The classes whose code was pickled, by their ids."""
        self._main: dict[str, object] = {}

    def pieces_of_call(self, function: object, args: object, kwargs: object) -> Pieces:
        """Return the pieces that `load_call` reads.

        The function is pickled apart from its arguments, so that calls of one function have identical pieces
        for it, which `Call` stores only once.
        """
        self.dump(function)
        # `classes` and `_main` are filled while the function and its arguments are pickled. They come last,
        # so they are complete by the time they are pickled themselves.
        return self.pieces_of((args, kwargs, self.classes, self._main))

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type | FunctionType | _CachedFunction):
            if isinstance(value, type) and value.__module__ != "builtins":
                self.classes[id(value)] = _sent_classes[id(value)] = value
            name = getattr(value, "__qualname__", "")
            if value.__module__ == "__main__" and getattr(sys.modules["__main__"], name, None) is value:
                self._main[name] = value
        return reduced


class ResultPickler(Pickler):
    """Pickles a result in a worker. `classes` is `TaskPickler.classes`, which arrived with the task."""

    def __init__(self, classes: dict[int, type]) -> None:
        super().__init__()
        self._program_ids = {id(copy): program_id for program_id, copy in classes.items()}

    def reducer_override(self, value: Any) -> Any:
        # Send a class that came from the program back by its id. If its code were sent, cloudpickle would
        # overwrite the methods and attributes of the program's original class.
        if id(value) in self._program_ids:
            return _sent_class, (self._program_ids[id(value)],)
        # Move a tensor on an accelerator to the CPU. Unpickling would otherwise put it on the program's first
        # device, which the program has not leased.
        is_tensor = type(value) is getattr(sys.modules.get("torch"), "Tensor", None)
        if is_tensor and value.device.type not in ("cpu", "meta"):
            return value.detach().cpu().requires_grad_(value.requires_grad).__reduce_ex__(5)
        return super().reducer_override(value)


def load_call(body: bytearray) -> tuple[Any, ...]:
    """Return a call's function, arguments, keywords, classes and `__main__` definitions, and free `body`."""
    unpickler = pickle.Unpickler(io.BytesIO(body))
    body.clear()
    return unpickler.load(), *unpickler.load()


def _add_piece(pieces: Pieces, data: Any) -> None:
    pieces.append(data if isinstance(data, bytes) else pickle.PickleBuffer(data).raw())


def _sent_class(program_id: int) -> type:
    return _sent_classes[program_id]


def _cell_source(filename: str) -> Any:
    """Return linecache's entry for source code that is in no file, such as a notebook's cell, or None."""
    match linecache.cache.get(filename):
        case (_, None, _, _) as entry:  # The second item is the time at which the file was modified.
            return entry
    return None


def _code_in_file(make_code: Callable[..., CodeType], arguments: Any, filename: str, source: Any) -> CodeType:
    if source:
        linecache.cache[filename] = source
    return make_code(*arguments).replace(co_filename=filename)


def _is_module_of_subclass(value: object) -> bool:
    """Return whether a value is a module such as `torch.backends.cudnn`, which cloudpickle refuses."""
    is_subclass = isinstance(value, ModuleType) and type(value) is not ModuleType
    return is_subclass and sys.modules.get(getattr(value, "__name__", "")) is value


def _is_unimportable(function: Any) -> bool:
    return function.__module__ == "__main__" or "<locals>" in getattr(function, "__qualname__", "")


def _cached_function(number: int, function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    """Return a worker's copy of a function that has a `functools.lru_cache`.

    A reused worker keeps the cache from task to task, so a model that the function loads is loaded only once.
    """
    if number not in _caches:

        @functools.wraps(function)
        def latest(*args: Any, **kwargs: Any) -> Any:
            return _caches[number].__wrapped__(*args, **kwargs)

        _caches[number] = functools.lru_cache(**parameters)(latest)
    _caches[number].__wrapped__ = function
    return _caches[number]


def _reduce_exception(error: Any) -> Any:
    """Pickle an exception so that unpickling does not call its class's own `__init__`.

    By default, unpickling calls `__init__` with the exception's `args`, which usually hold the finished
    message. An `__init__` that expects other arguments then fails, or formats the message a second time.
    """
    cls: Any = type(error)
    builtin = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    is_customized = cls.__reduce__ is not builtin.__reduce__ or cls.__reduce_ex__ is not builtin.__reduce_ex__
    has_slots = bool(getattr(cls, "__slots__", None))
    if is_customized or has_slots or not isinstance(cls.__init__, FunctionType):
        return NotImplemented
    _, arguments, *state = error.__reduce__()
    return _new_exception, (cls, builtin, arguments), *state


def _new_exception(cls: type[BaseException], builtin: type[BaseException], arguments: Any) -> BaseException:
    error = builtin.__new__(cls, *arguments)
    builtin.__init__(error, *arguments)
    return error
