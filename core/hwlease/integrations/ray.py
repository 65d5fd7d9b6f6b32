"""Ray tasks and actors on any vendor's devices.

Ray counts the devices as custom resources and chooses a node. The worker then takes a lease on that node.
"""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any, overload

from hwlease._base.environ import original_environ
from hwlease._base.units import parse_duration
from hwlease.engine.pool import LONGEST_NAME, Lease, Pool, discover, make_request
from hwlease.errors import Error, UsageError
from hwlease.framework.devices import main_devices
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins

__all__ = ["current_lease", "node_resources", "remote"]

_ANY_BACKEND = "hwlease"

# Unless this variable is 0, Ray may hide all cards from a task that has no `num_gpus`. Setting it also gives
# leased tasks their own Ray runtime environment, so they never get a worker that has run an ordinary task.
_WORKER_VARIABLES = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}

_lease: Lease | None = None


def node_resources(inventory: Inventory | None = None) -> dict[str, int]:
    """Count this node's healthy, visible devices, including those in use, as Ray resources.

    A device that is used only on request, such as an integrated GPU, counts only if there is no other.

    Args:
        inventory: The inventory to count. The default is a new result of `hwlease.discover()`.

    Returns:
        The value for `ray.init(resources=...)`, such as `{"hwlease": 8, "hwlease_cuda": 8}`.
    """
    visible = [device for device in (inventory or discover()).devices if device.state != "hidden"]
    devices = main_devices(visible, Plugins(original_environ()).traits) or visible
    usable = [device for device in devices if device.healthy is not False]
    return dict(Counter(name for device in usable for name in _resource_names(device.backend)))


def _resource_names(backend: str | None) -> list[str]:
    return [_ANY_BACKEND, f"{_ANY_BACKEND}_{backend.lower()}"] if backend else [_ANY_BACKEND]


@overload
def remote(target: Callable[..., Any], /) -> Any: ...


@overload
def remote(
    *, devices: int = 1, backend: str | None = None, timeout: float | str | None = None, **options: Any
) -> Callable[[Callable[..., Any]], Any]: ...


def remote(
    target: Callable[..., Any] | None = None,
    /,
    *,
    devices: int = 1,
    backend: str | None = None,
    timeout: float | str | None = None,
    **options: Any,
) -> Any:
    """Decorate a function or an actor class as `ray.remote` does, so that it runs under a lease.

    The lease lasts until the worker exits, so each task gets a new worker.

    Args:
        target: The function or class, when the decorator is used without parentheses.
        devices: How many devices to lease.
        backend: Take the devices from this backend, such as `"cuda"`.
        timeout: How long the worker waits for devices that are held outside Ray, in seconds or as a duration
            such as `"10m"`. The default is no limit.
        **options: Options for `ray.remote`.

    Returns:
        Ray's remote function or actor class, or a decorator that makes one if `target` is not given.

    Raises:
        UsageError: An argument is not valid, `num_gpus` is set, `max_calls` is not 1, or the target is an
            `async def` function.
        Error: Ray is not installed.
    """
    # Check the arguments now, so that a mistake is reported at the decorator and not later in a worker.
    make_request(devices=devices, backend=backend)
    if not devices:
        raise UsageError(f"devices={devices!r} asks for no device; use ray.remote for such work")
    if backend:
        backend = Plugins(original_environ()).resolve(backend) or backend
    wait_s = None if timeout is None else parse_duration(timeout)
    options = _ray_options(options, dict.fromkeys(_resource_names(backend), devices))

    def decorate(target: Callable[..., Any]) -> Any:
        _check_target(target)
        name = f"ray:{target.__name__}"[:LONGEST_NAME]
        take_lease = functools.partial(
            _lease_for_worker, devices=devices, backend=backend, timeout=wait_s, name=name
        )
        if inspect.isclass(target):
            return _ray().remote(**options)(_leased_actor(target, take_lease))
        return _ray().remote(**options, max_calls=1)(_leased_task(target, take_lease))

    return decorate if target is None else decorate(target)


def current_lease() -> Lease:
    """Return the lease of the calling task or actor, or raise `Error` if `remote` did not make the caller."""
    if _lease is None:
        raise Error("there is no lease here; call this inside a task or actor made by `remote`")
    return _lease


def _ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise Error(f"this needs hwlease's `ray` extra: run `pip install ray` ({error})") from error
    return ray


def _ray_options(given: dict[str, Any], resources: dict[str, int]) -> dict[str, Any]:
    options = dict(given)
    if options.pop("max_calls", 1) != 1:
        raise UsageError("max_calls must be 1: a worker keeps its devices until it exits")
    if options.get("num_gpus"):
        raise UsageError("num_gpus would have Ray choose cards as well; ask with devices= alone")
    runtime_env = dict(options.get("runtime_env") or {})
    runtime_env["env_vars"] = {**(runtime_env.get("env_vars") or {}), **_WORKER_VARIABLES}
    return options | {"resources": (options.get("resources") or {}) | resources, "runtime_env": runtime_env}


def _check_target(target: object) -> None:
    if inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target):
        raise UsageError("Ray has no `async def` tasks; call asyncio.run() in it, or use an actor")
    if not inspect.isfunction(target) and not inspect.isclass(target):
        raise UsageError(
            f"`remote` decorates a function or a class, in place of ray.remote, not {target!r:.80}; "
            "write @remote(devices=2)"
        )


def _lease_for_worker(**request: Any) -> None:
    global _lease
    # The worker already has its lease if an actor creates another instance of its own class.
    if _lease is not None:
        return
    lease = Pool().acquire(**request)
    try:
        lease.apply()
    except BaseException:
        lease.release()
        raise
    _lease = lease


def _leased_task(function: Callable[..., Any], take_lease: Callable[[], None]) -> Callable[..., Any]:
    def task(*args: Any, **kwargs: Any) -> Any:
        take_lease()
        return function(*args, **kwargs)

    # Ray streams a task's results only if the function that it is given is itself a generator.
    def stream(*args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        take_lease()
        yield from function(*args, **kwargs)

    return functools.wraps(function)(stream if inspect.isgeneratorfunction(function) else task)


def _leased_actor(cls: Any, take_lease: Callable[[], None]) -> type:
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        take_lease()
        cls.__init__(self, *args, **kwargs)

    # Ray checks a call's arguments against the signature of `__init__`, so copy the original's.
    if inspect.isfunction(cls.__init__):
        functools.update_wrapper(__init__, cls.__init__)
    copied = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(cls.__name__, (cls,), {"__init__": __init__, **copied})
