"""One loaded plugin. Its hooks are called through pluggy, inside a guard that catches whatever goes wrong."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar

import pluggy

from hwlease import hookspecs
from hwlease._base.entry_points import EntryPoint
from hwlease._base.log import debug_traceback
from hwlease._base.version import VERSION
from hwlease.errors import DriverError, Error, Shortage
from hwlease.framework.inventory import Backend, BackendStatus
from hwlease.framework.stdout import to_stderr
from hwlease.host import ToolTimeout
from hwlease.records import Detection

T = TypeVar("T")

SITE_HOOKS = frozenset(
    ("adjust_devices", "adjust_request", "job_env", "add_options", "watch_job", "job_ended", "lease_ended")
)
_SITE_PRIORITY = 100
_LONGEST_MESSAGE = 2000
_UPGRADE = f"if it was written for a newer hwlease than {VERSION}, upgrade hwlease"
_SIGNS_OF_A_NEWER_CORE = r"'hwlease['.]|'(Host|Device|Sensor)' object has no attribute|unexpected keyword"


class PluginFailure(Error):
    """A plugin raised an error, gave a bad answer, crashed or hung. This fails its backend and no other."""

    def __init__(self, detail: str, fix: str | None = None, status: BackendStatus = "failed") -> None:
        super().__init__(detail)
        self.fix, self.status = fix, status

    def as_backend(self, name: str, priority: int | None = None) -> Backend:
        """Return the entry that an inventory has for the failed backend."""
        fix = (
            self.fix or f"check the driver with the vendor's tool; HWLEASE_PLUGINS=-{name} skips this backend"
        )
        detail = str(self)[:_LONGEST_MESSAGE]
        return Backend(name=name, priority=priority, status=self.status, detail=detail, fix=fix)


class _MarkedFunctions:
    """An object that has only a module's hooks. It is registered with pluggy in place of the module.

    pluggy inspects every name in what it registers, which for whole modules would add about 6% to a launch.
    """

    def __init__(self, module: ModuleType, mark: str) -> None:
        # Iterate over a copy, since `hasattr` on a lazily imported value may add a name to the module.
        for name, value in list(vars(module).items()):
            if hasattr(value, mark):
                setattr(self, name, value)

    def __dir__(self) -> Iterable[str]:
        return vars(self)


class HookManager(pluggy.PluginManager):
    """pluggy's manager, with hwlease's hook specifications added."""

    def __init__(self) -> None:
        super().__init__("hwlease")
        self.add_hookspecs(_MarkedFunctions(hookspecs, "hwlease_spec"))  # type: ignore[arg-type]


class Plugin:
    """An imported plugin. Whatever it does wrong, even calling `sys.exit`, raises `PluginFailure`.

    A hook is called for one plugin at a time. If pluggy called them all at once, one plugin's exception
    would lose the answers of all the others.
    """

    def __init__(self, entry_point: EntryPoint, manager: HookManager | None = None) -> None:
        self.entry_point, self.name = entry_point, entry_point.name
        module = entry_point.target.partition(":")[0]
        with self.guard(f"importing {module}"):
            self._loaded = entry_point.load()
            if isinstance(self._loaded, ModuleType):
                self._loaded = _MarkedFunctions(self._loaded, "hwlease_impl")
            # pluggy puts plugins in sets, so an unhashable plugin would break the hook calls of all
            # other plugins. An instance of a dataclass, for example, therefore gets a manager of its own.
            self._manager = manager if manager and isinstance(self._loaded, Hashable) else HookManager()
            self._hooks = self._register()
        self.has_site_hooks = not SITE_HOOKS.isdisjoint(self._hooks)
        if self.has_site_hooks:
            _site_plugins[entry_point] = self
        if not self.implements("detect") and not (self.has_site_hooks and SITE_HOOKS.issuperset(self._hooks)):
            raise PluginFailure(
                f"{module} has no hwlease_detect", self._fix("mark one with @hwlease.hookimpl")
            )

    def implements(self, hook: str) -> bool:
        """Return whether the plugin has a hook, which is named without its `hwlease_` prefix."""
        return hook in self._hooks

    def call(self, hook: str, validate: Callable[[Any], T], **arguments: Any) -> T:
        """Call one of the plugin's hooks, and return what `validate` makes of its answer."""
        if hook == "detect" and not self.implements(hook):
            return validate(Detection(priority=_SITE_PRIORITY, evidence="it has only site hooks"))
        with self.guard(f"hwlease_{hook}"):
            # pluggy returns a list of answers, and leaves out an answer that is None.
            answers = self._caller(f"hwlease_{hook}")(**arguments)
            return validate(answers[0] if answers else None)

    def turn(self, hook: str) -> int:
        """Return -1 if the plugin has marked a hook `tryfirst`, 1 if `trylast`, and otherwise 0."""
        return self._hooks[hook]

    def _caller(self, name: str) -> pluggy.HookCaller:
        """Return a hook caller that calls this plugin and no other."""
        caller: pluggy.HookCaller = getattr(self._manager.hook, name)
        others = [each.plugin for each in caller.get_hookimpls() if each.plugin is not self._loaded]
        return self._manager.subset_hook_caller(name, others) if others else caller

    def _register(self) -> dict[str, int]:
        """Register the plugin with pluggy, and map each hook that it implements to its value for `turn`."""
        try:
            self._manager.register(self._loaded, self.name)
        except pluggy.PluginValidationError as error:
            problem = " ".join(str(error).split())
            raise PluginFailure(f"a hook has the wrong signature: {problem}", self._fix(_UPGRADE)) from None
        hooks = {}
        for caller in self._manager.get_hookcallers(self._loaded) or ():
            implementation, *others = [each for each in caller.get_hookimpls() if each.plugin is self._loaded]
            if others:
                raise PluginFailure(f"it has more than one {caller.name}", self._fix("keep one"))
            if not caller.has_spec():
                if implementation.optionalhook:
                    continue
                raise PluginFailure(f"{caller.name} is not a hook of hwlease {VERSION}", self._fix(_UPGRADE))
            if implementation.wrapper or implementation.hookwrapper:
                problem = f"{caller.name} is a wrapper, but each plugin is called alone, so it wraps nothing"
                raise PluginFailure(problem, self._fix("make it a plain @hwlease.hookimpl"))
            hooks[caller.name.removeprefix("hwlease_")] = implementation.trylast - implementation.tryfirst
        return hooks

    @contextmanager
    def guard(self, action: str) -> Iterator[None]:
        """Keep the plugin's output off stdout, and turn whatever it raises into a `PluginFailure`."""
        try:
            with to_stderr():
                yield
        except (KeyboardInterrupt, PluginFailure, Shortage):  # A `Shortage` is not the plugin's fault.
            raise
        except DriverError as error:
            status: BackendStatus = "timeout" if isinstance(error, ToolTimeout) else "failed"
            fix = _message(getattr(error, "fix", None) or "")
            raise PluginFailure(_message(error) or "the driver failed", fix or None, status) from error
        except BaseException as error:
            debug_traceback(error)
            detail = f"{action}: {type(error).__name__}: {_message(error)}"
            raise PluginFailure(detail, self._fix(_likely_fix(error))) from error

    def _fix(self, first_choice: str) -> str:
        return f"{first_choice}; HWLEASE_PLUGINS=-{self.name} switches this plugin off"


_site_plugins: dict[EntryPoint, Plugin] = {}


def load_once(entry_point: EntryPoint) -> Plugin:
    """Return a plugin that has site hooks, without loading it again in this process or in a forked child."""
    return _site_plugins.get(entry_point) or Plugin(entry_point)


def _message(error: object) -> str:
    try:
        return str(error)[:_LONGEST_MESSAGE]
    except Exception:
        return "(its message cannot be printed)"


def _likely_fix(error: BaseException) -> str:
    is_missing_name = isinstance(error, ImportError | AttributeError | TypeError)
    if is_missing_name and re.search(_SIGNS_OF_A_NEWER_CORE, _message(error)):
        return _UPGRADE
    if isinstance(error, ModuleNotFoundError):
        return f"install {error.name or 'it'} where hwlease is installed"
    return "HWLEASE_DEBUG=1 shows the traceback"
