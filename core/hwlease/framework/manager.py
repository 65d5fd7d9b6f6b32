"""The plugins of one process: loaded, asked to detect, and ranked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from hwlease.errors import Error, UsageError
from hwlease.framework import loader, simulator, validation
from hwlease.framework.inventory import Backend
from hwlease.framework.loader import Selection, Source
from hwlease.framework.plugin import Fault, Plugin, new_manager
from hwlease.framework.stdout import muted
from hwlease.host import Host
from hwlease.records import Cpus, Detection, Device, Traits

_FLAT_CPUS = Source("builtin", "hwlease.framework.builtin_cpu", "hwlease")
SIMULATOR = Source("sim", "hwlease.framework.simulator", "hwlease")


class Roster:
    """Everything that plugins can answer cheaply and in this process."""

    def __init__(self, environ: Mapping[str, str], modules: Iterable[str] = ()) -> None:
        self.environ = environ
        self.host = Host(environ)
        self.loaded: dict[str, Plugin] = {}
        self.idle: dict[str, Backend] = {}
        """The backends that have nothing to give, each with its reason."""
        self.simulated = bool(environ.get("HWLEASE_SIMULATE"))
        if self.simulated:
            simulator.parse(environ["HWLEASE_SIMULATE"])
        manager = new_manager()
        detected: dict[str, Detection] = {}
        with muted():
            for source in self._sources(modules):
                try:
                    self.loaded[source.name] = Plugin(source, manager)
                    if detection := self._detect(self.loaded[source.name]):
                        detected[source.name] = detection
                except Fault as fault:
                    self.idle[source.name] = failure(source.name, None, fault)
        self.detected = dict(sorted(detected.items(), key=lambda item: (-item[1].priority, item[0])))
        """By falling priority."""

    def _sources(self, modules: Iterable[str]) -> list[Source]:
        """Those to import. The others are entered in `idle`."""
        selection = Selection(self.environ)
        built_in = (_FLAT_CPUS, *[SIMULATOR] * self.simulated)
        installed = loader.installed(self.environ)
        wanted = [source for source in installed if selection.allows(source.name)]
        given = [source for source in _given(modules) if all(source.target != s.target for s in wanted)]
        # An application's own plugins are wanted, unless the user switches them off by name.
        wanted += [source for source in given if selection.only or selection.allows(source.name)]
        by_name = {source.name: source for source in built_in}
        by_target: dict[str, Source] = {}
        for source in wanted:
            name, rival = source.name, by_name.setdefault(source.name, source)
            if rival.target != source.target:
                detail = f"two plugins are named {name}: {_described(rival)} and {_described(source)}"
                fix = "uninstall one, or give it another name and a higher priority"
                name = source.target if rival in built_in else name
                self.idle[name] = failure(name, None, Fault(detail, fix))
        for name, source in by_name.items():
            if name not in self.idle and (first := by_target.setdefault(source.target, source)) is not source:
                self._absent(name, f"{source.target} is loaded already, as the backend {first.name}")
        for source in (*installed, *given):
            if source.name not in by_name and not selection.allows(source.name):
                self._absent(source.name, "switched off by HWLEASE_PLUGINS")
        for name in set(selection.only) - {name.lower() for name in by_name}:
            self._absent(name, "named in HWLEASE_PLUGINS, but not installed")
        return list(by_target.values())

    def _detect(self, plugin: Plugin) -> Detection | None:
        if self.simulated and plugin.has("enumerate") and plugin.source != SIMULATOR:
            self._absent(plugin.name, "replaced by the simulator, as HWLEASE_SIMULATE is set")
            return None
        detection = plugin.call("detect", validation.detection, host=self.host)
        if detection is None:
            self._absent(plugin.name, "no sign of its hardware or its tools")
        return detection

    def _absent(self, name: str, detail: str) -> None:
        self.idle[name] = Backend(name=name, status="absent", detail=detail)

    def having(self, hook: str) -> list[Plugin]:
        """The detected plugins that implement a hook, best first."""
        return [self.loaded[name] for name in self.detected if self.loaded[name].has(hook)]

    def traits(self, backend: str) -> Traits:
        plugin = self.loaded.get(backend)
        try:
            return plugin.call("traits", validation.traits) if plugin and plugin.has("traits") else Traits()
        except Fault:
            return Traits()

    def resolve(self, name: str) -> str | None:
        """The backend that a user means by a name or an alias, in any letter case."""
        known, wanted = [*self.detected, *self.idle], name.strip().lower()
        for backend in known:
            if backend.lower() == wanted:
                return backend
        return next((each for each in known if wanted in map(str.lower, self.traits(each).aliases)), None)

    @cached_property
    def cpus(self) -> Cpus:
        for plugin in self.having("cpus"):
            try:
                return plugin.call("cpus", validation.cpus, host=self.host)
            except Fault as fault:
                self.idle[plugin.name] = failure(plugin.name, self.detected.pop(plugin.name), fault)
        raise Error(f"cannot list the CPUs: {self.idle[_FLAT_CPUS.name].detail}")

    def visible_env(self, devices: Sequence[Device], host: Host | None = None) -> dict[str, str | None]:
        """Shows these devices of one backend and hides all others. On a shared variable, showing wins."""
        host = host or self.host
        shown = devices[0].backend if devices else None
        variables: dict[str, str | None] = {}
        with muted():
            worst_first = self.having("visible_env")[::-1]
            for plugin in sorted(worst_first, key=lambda plugin: plugin.name == shown):
                own = list(devices) if plugin.name == shown else []
                try:
                    variables |= plugin.call("visible_env", validation.variables, host=host, devices=own)
                except Fault as fault:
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


def _given(modules: Iterable[str]) -> list[Source]:
    names = list(modules) if isinstance(modules, Iterable) and not isinstance(modules, str) else [None]
    if not all(isinstance(name, str) and name for name in names):
        raise UsageError(f"plugins= takes a list of importable module names, not {modules!r}")
    return [Source(m.rpartition(".")[2].removeprefix("hwlease_"), m, "plugins=") for m in map(str, names)]


def _described(source: Source) -> str:
    return f"{source.target} (from {source.origin})"


def failure(name: str, detection: Detection | None, fault: Fault) -> Backend:
    priority = detection.priority if detection else None
    fix = fault.fix or f"check the driver with the vendor's tool; HWLEASE_PLUGINS=-{name} skips this backend"
    return Backend(name=name, priority=priority, status=fault.status, detail=str(fault)[:2000], fix=fix)
