"""The plugins of one process: importing them, asking each whether its hardware is here, and ranking them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from hwlease._base.log import debug
from hwlease.errors import Error
from hwlease.framework import validation
from hwlease.framework.inventory import Backend
from hwlease.framework.loader import (
    BUILTIN_CPU,
    SIMULATOR,
    checked_modules,
    choose_plugins,
    names_a_site_hook,
)
from hwlease.framework.plugin import SITE_HOOKS, HookManager, Plugin, PluginFailure
from hwlease.framework.stdout import to_stderr
from hwlease.host import Host
from hwlease.records import Cpus, Detection, Device, Traits

_MOST_SETS_REMEMBERED = 1024


class Plugins:
    """The loaded plugins, and the answers that they can give in this process without asking a driver.

    Args:
        environ: The environment that the plugins see.
        modules: Modules to load as plugins, besides the installed ones.
    """

    def __init__(self, environ: Mapping[str, str], modules: Iterable[str] = ()) -> None:
        self.environ = environ
        self.host = Host(environ)
        self.simulated = bool(environ.get("HWLEASE_SIMULATE"))
        self.modules = checked_modules(modules)
        to_import, left_out = choose_plugins(environ, self.modules)
        self.loaded: dict[str, Plugin] = {}
        """The plugins that could be imported, by name."""
        self.inactive: dict[str, Backend] = left_out
        """The backends that were left out, failed or found no hardware, each with the reason."""
        self._implementing: dict[str, list[Plugin]] = {}
        self._can_be_shown: set[tuple[str, ...]] = set()
        detected: dict[str, Detection] = {}
        hook_manager = HookManager()
        with to_stderr():
            for entry_point in to_import:
                name = entry_point.name
                try:
                    self.loaded[name] = Plugin(entry_point, hook_manager)
                    if detection := self._detect(self.loaded[name]):
                        detected[name] = detection
                except PluginFailure as failure:
                    self.inactive[name] = failure.as_backend(name)
        self.detected = dict(sorted(detected.items(), key=lambda item: (-item[1].priority, item[0])))
        """The backends whose hardware seems to be here, with the highest priority first."""
        for name, detection in self.detected.items():
            debug(__name__, f"plugin {name} has priority {detection.priority}: {detection.evidence}")
        for name, backend in self.inactive.items():
            debug(__name__, f"plugin {name} is not used: {backend.detail}")

    def _detect(self, plugin: Plugin) -> Detection | None:
        if self.simulated and plugin.implements("enumerate") and plugin.entry_point != SIMULATOR:
            reason = "replaced by the simulator, as HWLEASE_SIMULATE is set"
        elif detection := plugin.call("detect", validation.detection, host=self.host):
            return detection
        elif plugin.has_site_hooks and not plugin.implements("enumerate"):
            reason = "it is not set up on this host"
        else:
            reason = "no sign of its hardware or its tools"
        self.inactive[plugin.name] = Backend(name=plugin.name, status="absent", detail=reason)
        return None

    def implementing(self, hook: str) -> list[Plugin]:
        """Return the detected plugins that implement a hook, with the highest priority first.

        For a site hook, `tryfirst` and `trylast` count before the priority.
        """
        if hook not in self._implementing:
            found = [self.loaded[name] for name in self.detected if self.loaded[name].implements(hook)]
            if hook in SITE_HOOKS:
                found.sort(key=lambda plugin: plugin.turn(hook))
            self._implementing[hook] = found
        return self._implementing[hook].copy()

    def has_site_hooks(self, name: str) -> bool:
        """Return whether a plugin has site hooks, or, if it could not be loaded, seems to have some."""
        if name in self.loaded:
            return self.loaded[name].has_site_hooks
        return names_a_site_hook(name, self.environ, self.modules)

    def traits(self, backend: str) -> Traits:
        """Return a backend's traits. They are the defaults if its plugin gives none or fails."""
        plugin = self.loaded.get(backend)
        if plugin and plugin.implements("traits"):
            try:
                return plugin.call("traits", validation.traits)
            except PluginFailure as failure:
                debug(__name__, f"the traits of plugin {backend} are passed over: {failure}")
        return Traits()

    def limits_sets(self, backend: str) -> bool:
        """Return whether a backend's plugin says which sets of devices its runtime accepts."""
        return backend in self.loaded and self.loaded[backend].implements("groups")

    def resolve(self, name: str) -> str | None:
        """Return the backend that a user means by a name or an alias, in any letter case, or None."""
        known, wanted = [*self.detected, *self.inactive], name.strip().lower()
        for backend in known:
            if backend.lower() == wanted:
                return backend
        return next((each for each in known if wanted in map(str.lower, self.traits(each).aliases)), None)

    @cached_property
    def cpus(self) -> Cpus:
        """The CPUs, as described by the plugin with the highest priority whose hook does not fail."""
        for plugin in self.implementing("cpus"):
            try:
                cpus = plugin.call("cpus", validation.cpus, host=self.host)
            except PluginFailure as failure:
                debug(__name__, f"plugin {plugin.name} is passed over for the CPUs: {failure}")
                priority = self.detected.pop(plugin.name).priority
                self._implementing.clear()
                self.inactive[plugin.name] = failure.as_backend(plugin.name, priority)
            else:
                debug(__name__, f"plugin {plugin.name} describes the CPUs")
                return cpus
        raise Error(f"cannot list the CPUs: {self.inactive[BUILTIN_CPU.name].detail}")

    def visible_env(self, devices: Sequence[Device], host: Host | None = None) -> dict[str, str | None]:
        """Return the variables that show a job these devices of one backend, and hide all other devices.

        A caller that wants the plugins' warnings passes its own `host`, which collects the warnings.
        """
        chosen = devices[0].backend if devices else None
        # A later plugin's variables replace an earlier one's, so call the lowest priority first and the
        # chosen backend last. For example, NVIDIA's plugin hides its cards by setting CUDA_VISIBLE_DEVICES,
        # and Iluvatar's plugin shows its own through the same variable.
        in_order = self.implementing("visible_env")[::-1]
        in_order.sort(key=lambda each: each.name == chosen)
        variables: dict[str, str | None] = {}
        with to_stderr():
            for plugin in in_order:
                own = list(devices) if plugin.name == chosen else []
                try:
                    variables |= plugin.call(
                        "visible_env", validation.variables, host=host or self.host, devices=own
                    )
                except PluginFailure as failure:
                    if own:
                        problem = f"the {chosen} plugin cannot show a job its devices: {failure}"
                        raise Error(f"{problem}. Fix: {failure.as_backend(plugin.name).fix}") from None
                    debug(__name__, f"plugin {plugin.name} cannot hide its devices: {failure}")
        return variables

    def require_visible_env(self, devices: Sequence[Device]) -> None:
        """Raise the error that `visible_env` would raise for these devices. Successes are cached."""
        if (keys := tuple([device.key for device in devices])) not in self._can_be_shown:
            self.visible_env(devices, Host(self.environ))
            if len(self._can_be_shown) >= _MOST_SETS_REMEMBERED:
                self._can_be_shown.clear()
            self._can_be_shown.add(keys)

    def inherited_masks(self) -> str:
        """Return the inherited variables that hide devices, such as `CUDA_VISIBLE_DEVICES='0'`, as text."""
        return " ".join(
            f"{name}={self.environ[name]!r:.80}" for name in self.visible_env(()) if name in self.environ
        )
