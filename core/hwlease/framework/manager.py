"""The plugins of one process: loaded, asked to detect, and ranked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from hwlease.errors import Error, UsageError
from hwlease.framework import loader, simulator, validation
from hwlease.framework.inventory import Backend
from hwlease.framework.loader import PluginRef, Selection
from hwlease.framework.plugin import Plugin, PluginFailure, new_manager
from hwlease.framework.stdout import to_stderr
from hwlease.host import Host
from hwlease.records import Cpus, Detection, Device, Traits

_FLAT_CPUS = PluginRef("builtin", "hwlease.framework.builtin_cpu", "hwlease")
SIMULATOR = PluginRef("sim", "hwlease.framework.simulator", "hwlease")


class Plugins:
    """Everything that plugins can answer cheaply and in this process."""

    def __init__(self, environ: Mapping[str, str], modules: Iterable[str] = ()) -> None:
        self.environ = environ
        self.host = Host(environ)
        self.loaded: dict[str, Plugin] = {}
        self.inactive: dict[str, Backend] = {}
        """The backends that have nothing to give, each with its reason."""
        self.simulated = bool(environ.get("HWLEASE_SIMULATE"))
        if self.simulated:
            simulator.parse(environ["HWLEASE_SIMULATE"])
        manager = new_manager()
        detected: dict[str, Detection] = {}
        with to_stderr():
            for ref in self._refs_to_load(modules):
                try:
                    self.loaded[ref.name] = Plugin(ref, manager)
                    if detection := self._detect(self.loaded[ref.name]):
                        detected[ref.name] = detection
                except PluginFailure as fault:
                    self.inactive[ref.name] = failure(ref.name, None, fault)
        self.detected = dict(sorted(detected.items(), key=lambda item: (-item[1].priority, item[0])))
        """By falling priority."""

    def _refs_to_load(self, modules: Iterable[str]) -> list[PluginRef]:
        """Those to import. The others are entered in `idle`."""
        selection = Selection(self.environ)
        built_in = (_FLAT_CPUS, *[SIMULATOR] * self.simulated)
        installed = loader.installed(self.environ)
        wanted = [ref for ref in installed if selection.allows(ref.name)]
        given = [ref for ref in _given(modules) if all(ref.target != s.target for s in wanted)]
        # An application's own plugins are wanted, unless the user switches them off by name.
        wanted += [ref for ref in given if selection.only or selection.allows(ref.name)]
        by_name = {ref.name: ref for ref in built_in}
        by_target: dict[str, PluginRef] = {}
        for ref in wanted:
            name, rival = ref.name, by_name.setdefault(ref.name, ref)
            if rival.target != ref.target:
                detail = f"two plugins are named {name}: {_described(rival)} and {_described(ref)}"
                fix = "uninstall one, or give it another name and a higher priority"
                name = ref.target if rival in built_in else name
                self.inactive[name] = failure(name, None, PluginFailure(detail, fix))
        for name, ref in by_name.items():
            if name not in self.inactive and (first := by_target.setdefault(ref.target, ref)) is not ref:
                self._absent(name, f"{ref.target} is loaded already, as the backend {first.name}")
        for ref in (*installed, *given):
            if ref.name not in by_name and not selection.allows(ref.name):
                self._absent(ref.name, "switched off by HWLEASE_PLUGINS")
        for name in set(selection.only) - {name.lower() for name in by_name}:
            self._absent(name, "named in HWLEASE_PLUGINS, but not installed")
        return list(by_target.values())

    def _detect(self, plugin: Plugin) -> Detection | None:
        if self.simulated and plugin.has("enumerate") and plugin.ref != SIMULATOR:
            self._absent(plugin.name, "replaced by the simulator, as HWLEASE_SIMULATE is set")
            return None
        detection = plugin.call("detect", validation.detection, host=self.host)
        if detection is None:
            self._absent(plugin.name, "no sign of its hardware or its tools")
        return detection

    def _absent(self, name: str, detail: str) -> None:
        self.inactive[name] = Backend(name=name, status="absent", detail=detail)

    def implementing(self, hook: str) -> list[Plugin]:
        """The detected plugins that implement a hook, best first."""
        return [self.loaded[name] for name in self.detected if self.loaded[name].has(hook)]

    def traits(self, backend: str) -> Traits:
        plugin = self.loaded.get(backend)
        try:
            return plugin.call("traits", validation.traits) if plugin and plugin.has("traits") else Traits()
        except PluginFailure:
            return Traits()

    def resolve(self, name: str) -> str | None:
        """The backend that a user means by a name or an alias, in any letter case."""
        known, wanted = [*self.detected, *self.inactive], name.strip().lower()
        for backend in known:
            if backend.lower() == wanted:
                return backend
        return next((each for each in known if wanted in map(str.lower, self.traits(each).aliases)), None)

    @cached_property
    def cpus(self) -> Cpus:
        for plugin in self.implementing("cpus"):
            try:
                return plugin.call("cpus", validation.cpus, host=self.host)
            except PluginFailure as fault:
                self.inactive[plugin.name] = failure(plugin.name, self.detected.pop(plugin.name), fault)
        raise Error(f"cannot list the CPUs: {self.inactive[_FLAT_CPUS.name].detail}")

    def visible_env(self, devices: Sequence[Device], host: Host | None = None) -> dict[str, str | None]:
        """Shows these devices of one backend and hides all others. On a shared variable, showing wins."""
        host = host or self.host
        shown = devices[0].backend if devices else None
        variables: dict[str, str | None] = {}
        with to_stderr():
            worst_first = self.implementing("visible_env")[::-1]
            for plugin in sorted(worst_first, key=lambda plugin: plugin.name == shown):
                own = list(devices) if plugin.name == shown else []
                try:
                    variables |= plugin.call("visible_env", validation.variables, host=host, devices=own)
                except PluginFailure as fault:
                    if own:
                        fix = failure(plugin.name, None, fault).fix
                        problem = f"the {shown} plugin cannot show a job its devices: {fault}"
                        raise Error(f"{problem}. Fix: {fix}") from None
        return variables

    def inherited_masks(self) -> str:
        """The variables of this process that hide devices, as they would be written in a shell."""
        return " ".join(
            f"{name}={self.environ[name]!r:.80}" for name in self.visible_env(()) if name in self.environ
        )


def _given(modules: Iterable[str]) -> list[PluginRef]:
    names = list(modules) if isinstance(modules, Iterable) and not isinstance(modules, str) else [None]
    if not all(isinstance(name, str) and name for name in names):
        raise UsageError(f"plugins= takes a list of importable module names, not {modules!r}")
    return [PluginRef(m.rpartition(".")[2].removeprefix("hwlease_"), m, "plugins=") for m in map(str, names)]


def _described(ref: PluginRef) -> str:
    return f"{ref.target} (from {ref.origin})"


def failure(name: str, detection: Detection | None, fault: PluginFailure) -> Backend:
    priority = detection.priority if detection else None
    fix = fault.fix or f"check the driver with the vendor's tool; HWLEASE_PLUGINS=-{name} skips this backend"
    return Backend(name=name, priority=priority, status=fault.status, detail=str(fault)[:2000], fix=fix)
