"""One loaded plugin, called so that its faults stay its own."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

import pluggy

from hwlease import __version__, hookspecs
from hwlease.errors import DriverError, Error
from hwlease.framework.inventory import BackendStatus
from hwlease.framework.loader import PluginRef
from hwlease.framework.stdout import to_stderr
from hwlease.host import ToolTimeout

T = TypeVar("T")

_UPGRADE = f"if it was written for a newer hwlease than {__version__}, upgrade hwlease"
_SIGNS_OF_A_NEWER_CORE = r"'hwlease['.]|'(Host|Device|Sensor)' object has no attribute|unexpected keyword"


class PluginFailure(Error):
    """Something that a plugin did, which costs its backend and nothing else."""

    def __init__(self, detail: str, fix: str | None = None, status: BackendStatus = "failed") -> None:
        super().__init__(detail)
        self.fix, self.status = fix, status


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        # pluggy's own careful look at every name of every plugin takes 2 ms of a launch.
        if isinstance(plugin, ModuleType) and not hasattr(vars(plugin).get(name), "hwlease_impl"):
            return None
        return super().parse_hookimpl_opts(plugin, name)


def new_manager() -> pluggy.PluginManager:
    manager = _Manager("hwlease")
    manager.add_hookspecs(hookspecs)
    return manager


class Plugin:
    """Raises `PluginFailure` for whatever goes wrong in the plugin, `sys.exit` included."""

    def __init__(self, ref: PluginRef, manager: pluggy.PluginManager) -> None:
        self.ref, self.name = ref, ref.name
        self._hooks: dict[str, pluggy.HookImpl] = {}
        module, _, attribute = ref.target.partition(":")
        with self._contained(f"importing {module}"):
            target: Any = import_module(module.strip())
            for step in filter(None, attribute.strip().split(".")):
                target = getattr(target, step)
            self._register(target, manager)
        if not self.has("detect"):
            raise PluginFailure(
                f"{module} has no hwlease_detect", self._advice("mark one with @hwlease.hookimpl")
            )

    def _register(self, target: object, manager: pluggy.PluginManager) -> None:
        try:
            manager.register(target, self.name)
        except pluggy.PluginValidationError as error:
            manager.unregister(name=self.name)
            problem = " ".join(str(error).split())
            raise PluginFailure(
                f"a hook has the wrong signature: {problem}", self._advice(_UPGRADE)
            ) from None
        for caller in manager.get_hookcallers(target) or ():
            implementation, *others = [each for each in caller.get_hookimpls() if each.plugin is target]
            if others:
                raise PluginFailure(f"it has more than one {caller.name}", self._advice("keep one"))
            if caller.has_spec():
                self._hooks[caller.name.removeprefix("hwlease_")] = implementation
            elif not implementation.optionalhook:
                raise PluginFailure(
                    f"{caller.name} is not a hook of hwlease {__version__}", self._advice(_UPGRADE)
                )

    def has(self, hook: str) -> bool:
        return hook in self._hooks

    def call(self, hook: str, check: Callable[[Any], T], **arguments: Any) -> T:
        """The hook's answer, once `check` has accepted it."""
        implementation = self._hooks[hook]
        with self._contained(f"hwlease_{hook}"):
            return check(implementation.function(*(arguments[name] for name in implementation.argnames)))

    @contextmanager
    def _contained(self, doing: str) -> Iterator[None]:
        try:
            with to_stderr():
                yield
        except (KeyboardInterrupt, PluginFailure):
            raise
        except DriverError as error:
            status: BackendStatus = "timeout" if isinstance(error, ToolTimeout) else "failed"
            fix = _words(getattr(error, "fix", None) or "")
            raise PluginFailure(_words(error) or "the driver failed", fix or None, status) from error
        except BaseException as error:
            if os.environ.get("HWLEASE_DEBUG"):
                sys.excepthook(*sys.exc_info())
            advice = self._advice(_remedy(error))
            raise PluginFailure(f"{doing}: {type(error).__name__}: {_words(error)}", advice) from error

    def _advice(self, first: str) -> str:
        return f"{first}; HWLEASE_PLUGINS=-{self.name} switches this plugin off"


def _words(thing: object) -> str:
    try:
        return str(thing)[:2000]
    except Exception:
        return "(its message cannot be printed)"


def _remedy(error: BaseException) -> str:
    lacking = isinstance(error, ImportError | AttributeError | TypeError)
    if lacking and re.search(_SIGNS_OF_A_NEWER_CORE, _words(error)):
        return _UPGRADE
    if isinstance(error, ModuleNotFoundError):
        return f"install {error.name or 'it'} where hwlease is installed"
    return "HWLEASE_DEBUG=1 shows the traceback"
