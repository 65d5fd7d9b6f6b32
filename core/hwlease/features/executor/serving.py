"""The loop of a worker, which runs the tasks that arrive on its stdin until the program closes the stream."""

from __future__ import annotations

import io
import os
import pickle
import sys
from contextlib import suppress

from hwlease.features.executor import main_module
from hwlease.features.executor.connection import Connection, Kind
from hwlease.features.executor.context import Context
from hwlease.features.executor.failures import Failure, describe
from hwlease.features.executor.pickling import Pieces, ResultPickler, load_call
from hwlease.features.executor.sigterm import SigtermWatch


def serve() -> int | str | None:
    """Run tasks until there are no more, and return the argument for `sys.exit`."""
    # Move the connection off stdin. A task that reads stdin then gets nothing, and the programs that it
    # starts do not inherit the connection.
    connection = Connection(os.dup(0))
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # What a task printed must survive its crash.
    main_module.clear()
    context: Context
    try:
        context, is_reused = pickle.loads(connection.receive().body)
    except (EOFError, ConnectionError):
        return 1
    context.adopt()
    return _serve_tasks(connection, context.folder, SigtermWatch() if is_reused else None)


def _serve_tasks(connection: Connection, folder: str, sigterm: SigtermWatch | None) -> int | str | None:
    """Run tasks and send their answers. `sigterm` is None in a worker that runs only one task."""
    pid, status = os.getpid(), 0
    with suppress(EOFError, ConnectionError):
        # Exit if a SIGTERM comes between tasks. An earlier task's handler is still installed, and may have
        # set a flag that would make the next task stop early.
        while not (sigterm and sigterm.comes_before(connection.fd)):
            body, exit_request = connection.receive().body, None
            try:
                kind, pieces = _run(body, folder)
            except BaseException as error:
                exit_request = error
                kind, pieces = Kind.EXITING, _failure(error, _how_it_exited(error))
            _flush_output()
            if os.getpid() != pid:
                # The task has forked, and its child has come back here too. Only the parent may answer.
                os._exit(_child_status(kind, exit_request))
            if sigterm is None or sigterm.has_come():
                # This is the worker's last task, so the worker exits with 1 if the task has raised.
                status = int(kind is Kind.RAISED)
                if sigterm:
                    connection.queue(Kind.SIGNALLED, [])
            connection.queue(kind, pieces)
            del pieces
            connection.flush()
            if exit_request:
                return exit_request.code if isinstance(exit_request, SystemExit) else 1
    return status


def _run(body: bytearray, folder: str) -> tuple[Kind, Pieces]:
    """Run one task, and return the answer. `SystemExit` and other non-`Exception`s are not caught."""
    try:
        os.chdir(folder)  # An earlier task may have changed the working folder.
        function, args, kwargs, classes, definitions = load_call(body)
    except Exception as error:
        advice = "; its modules must be importable from sys.path" if isinstance(error, ImportError) else ""
        return Kind.RAISED, _failure(error, f"cannot be loaded in its process ({describe(error)}){advice}")
    main_module.define(definitions)
    try:
        result = function(*args, **kwargs)
    except Exception as error:
        return Kind.RAISED, _raised(error, classes)
    try:
        return Kind.RETURNED, ResultPickler(classes).pieces_of(result)
    except Exception as error:
        summary = f"returned a result that cannot be pickled ({describe(error)}); return plain data instead"
        return Kind.RAISED, _failure(error, summary)


def _raised(error: Exception, classes: dict[int, type]) -> Pieces:
    summary = f"raised {describe(error)}"
    try:
        pickled = b"".join(ResultPickler(classes).pieces_of(error))
    except Exception as problem:
        return _failure(error, f"{summary}, and that exception cannot be pickled ({describe(problem)})")
    return _failure(error, summary, pickled)


def _failure(error: BaseException, summary: str, pickled: bytes | None = None) -> Pieces:
    return [pickle.dumps(Failure.of(error, summary, pickled))]


def _how_it_exited(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"called sys.exit({'' if error.code is None else repr(error.code)}) instead of returning"
    return f"was ended by {describe(error)}"


def _child_status(kind: Kind, exit_request: BaseException | None) -> int:
    if isinstance(exit_request, SystemExit) and isinstance(exit_request.code, int | None):
        return exit_request.code or 0
    return int(kind is not Kind.RETURNED)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # The task may have closed or replaced the stream.
            stream.flush()
