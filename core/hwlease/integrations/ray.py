"""Ray tasks and actors on any vendor's devices. Ray counts and picks the node; the worker leases there."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any, overload

from hwlease._base.environ import (
    original_environ,
)
from hwlease._base.units import parse_duration
from hwlease.engine.pool import LONGEST_NAME, Lease, Pool, discover, make_request
from hwlease.errors import Error, UsageError
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins

__all__ = ["current_lease", "node_resources", "remote"]

_ANY_BACKEND = "hwlease"

# With this on, Ray hides the cards of the vendors that it knows from a task that has no `num_gpus`. Having
# variables of their own also keeps our tasks off the workers in which ordinary tasks have run.
_WORKER_VARIABLES = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}

_lease: Lease | None = None


def node_resources(inventory: Inventory | None = None) -> dict[str, int]:
    """This node's healthy, visible devices, for `ray.init(resources=...)`. Those in use count too."""
    devices = (inventory or discover()).devices
    usable = [device for device in devices if device.state != "hidden" and device.healthy is not False]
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
    """`ray.remote`, for a function or an actor class that runs under a lease of `devices`.

    The worker waits up to `timeout` for devices that are held outside Ray. Other options go to Ray.
    """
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
        enter = functools.partial(_enter, devices=devices, backend=backend, timeout=wait_s, name=name)
        if inspect.isclass(target):
            return _ray().remote(**options)(_leased_actor(target, enter))
        return _ray().remote(**options, max_calls=1)(_leased_task(target, enter))

    return decorate if target is None else decorate(target)


def current_lease() -> Lease:
    """The lease of the task or actor that calls this."""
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


def _enter(**request: Any) -> None:
    global _lease
    if _lease is not None:  # An actor has made another instance of its own class.
        return
    lease = Pool().acquire(**request)
    try:
        lease.apply(strict=True)
    except BaseException:
        lease.release()
        raise
    _lease = lease


def _leased_task(function: Callable[..., Any], enter: Callable[[], None]) -> Callable[..., Any]:
    def task(*args: Any, **kwargs: Any) -> Any:
        enter()
        return function(*args, **kwargs)

    # Ray streams a task's results only if the function that it is given is itself a generator.
    def stream(*args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        enter()
        yield from function(*args, **kwargs)

    return functools.wraps(function)(stream if inspect.isgeneratorfunction(function) else task)


def _leased_actor(cls: Any, enter: Callable[[], None]) -> type:
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        enter()
        cls.__init__(self, *args, **kwargs)

    if inspect.isfunction(cls.__init__):  # Ray checks a call's arguments against this signature.
        functools.update_wrapper(__init__, cls.__init__)
    same = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(cls.__name__, (cls,), {"__init__": __init__, **same})
