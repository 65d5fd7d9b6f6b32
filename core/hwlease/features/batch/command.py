"""Run a file of shell commands, or a grid, each job under its own lease."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from hwlease._base.messages import plural, printable
from hwlease._base.signals import exit_by_signal, restore_handlers
from hwlease.cli.request_flags import add_request_flags, count
from hwlease.engine.pool import Hardware, OwnBatch, Service, find_program
from hwlease.errors import UsageError
from hwlease.features.batch.display import Display, summary
from hwlease.features.batch.file import BatchFile
from hwlease.features.batch.grid import Grid
from hwlease.features.batch.options import BatchOptions, options_from
from hwlease.features.batch.outcome_record import finish_record, start_record
from hwlease.features.batch.plan import Plan
from hwlease.features.batch.progress import Progress
from hwlease.features.batch.results import EarlierResults, ResultsFolder
from hwlease.features.batch.scheduler import Scheduler
from hwlease.features.batch.signals import ENDING_SIGNALS
from hwlease.features.batch.stderr import Stderr
from hwlease.features.batch.sweep import Sweep
from hwlease.features.batch.tasks import Task, TaskSource

if TYPE_CHECKING:
    from hwlease.cli.detaching.detached_job import DetachedJob

EXAMPLE = """\
hwlease batch jobs.txt --memory 20G --retries 1 --resume
hwlease batch --grid lr=0.1,1 --grid seed=1..5 -- python train.py {lr} {seed}
hwlease batch --repeat 8 --name 'try-{job}' -- python train.py --out out/{job}"""
TAKES_COMMAND = True
TAKES_PLUGIN_FLAGS = True

_LAST_WRITE_S = 1.0
"""How long an interrupted batch waits for its summary to be written, if stderr's reader is slow."""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `hwlease batch`."""
    parser.usage = (
        "hwlease batch FILE [request] [options]\n"
        "       hwlease batch --grid NAME=A,B ... [request] [options] -- COMMAND ...\n"
        "       hwlease batch --repeat N [request] [options] -- COMMAND ..."
    )
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="one shell command a line; - is stdin")
    add(
        "--grid",
        action="append",
        metavar="NAME=A,B",
        help="values for {NAME}, or a range such as 1..5; every combination is a job",
    )
    add("--repeat", type=count, metavar="N", help="run it all N times; {job} is each job's number")
    add("-j", dest="jobs", type=count, metavar="N", help="at most N at once (default: as many as fit)")
    add("--logs", metavar="DIR", help="for logs and results.jsonl (default: jobs.logs for jobs.txt)")
    add("--resume", action="store_true", help="run only what has not succeeded in that folder")
    add("--retries", type=count, default=0, metavar="N", help="try a failed job up to N more times")
    add("--fail-fast", action="store_true", help="start no more jobs once one has failed")
    add(
        "-d", "--detach", action="store_true", help="print the batch's id and return; it survives logging out"
    )
    add("--dry-run", action="store_true", help="list the commands, and start nothing")
    add("-q", "--quiet", action="store_true", help="print only failures, warnings and waits")
    add_request_flags(parser)


def on_bad_flags(flags: Sequence[str], command: Sequence[str]) -> None:
    """Explain `--grid seed={1..5}`, which the shell has expanded to one word for each value."""
    for flag, first, second in zip(flags, flags[1:], flags[2:], strict=False):
        name = first.partition("=")[0]
        if flag == "--grid" and second.startswith(f"{name}="):
            raise UsageError(
                f"the shell has expanded the braces in --grid {name}; write {name}=1..5 or {name}=a,b"
            )


def execute(args: argparse.Namespace) -> int:
    """Run the batch, and return 1 if a job failed and 0 otherwise."""
    options, folder = options_from(args), _log_folder(args)
    plan = Plan(_commands(args), 1 if args.repeat is None else args.repeat, args.name)
    sweep = Sweep(args.file, folder)
    if args.inside is not None:
        from hwlease.cli.job_arguments import run_inside

        run_inside(args.inside)
    if args.dry_run:
        # A dry run should show that a site's plugin refuses the request, and this call raises the refusal.
        Hardware(single_threaded=True).adjusted(options.request)
        earlier = EarlierResults.read(folder) if args.resume else EarlierResults()
        if earlier.succeeded or earlier.attempts:
            sweep.require_same(earlier.done(plan))
        _list_commands(earlier.remaining(plan))
        return 0
    if not args.detach:
        return _run(args, options, plan, sweep, None)
    from hwlease.cli.detaching.detached_job import Submission
    from hwlease.cli.detaching.submitter import submit

    submission = Submission("batch", ["hwlease", *sys.argv[1:]], args.name, args.quiet)
    return submit(submission, lambda job: _run(args, options, plan, sweep, job))


def _run(
    args: argparse.Namespace, options: BatchOptions, plan: Plan, sweep: Sweep, detached: DetachedJob | None
) -> int:
    folder = _log_folder(args)
    # Forking this process would be slow when it holds a large batch file. With `reuse_launchers`, each job
    # gets the supervisors of an earlier job, or new ones from the small fork server.
    service = Service(
        Hardware(), reuse_launchers=True, flag_values=args.flag_values, needs_parent=args.inside is not None
    )
    service.on_place = detached.take_place if detached else None
    if args.command and "{" not in args.command[0]:
        find_program(args.command, service.hardware.environ)
    batch = OwnBatch(
        service.store,
        args.name,
        args.command or [_file_name(args.file)],
        detached.id if detached else None,
    )
    with closing(ResultsFolder(folder)) as results, closing(batch):
        earlier = EarlierResults.read(folder)
        if not results.is_empty:
            sweep.require_same(earlier.done(plan))
            if not args.resume:
                raise UsageError(
                    f"{folder} has the results of an earlier batch; add --resume to run only what has not "
                    "succeeded, or give another folder with --logs"
                )
        if not args.resume:
            earlier = EarlierResults()
        results.write_sweep(sweep.to_json(plan.texts()))
        record = None if detached else start_record(batch.id, args.name)
        stderr = Stderr()
        progress = Progress(len(plan), earlier.count_done(plan))
        batch.update(progress.counts())
        if not args.quiet:
            _announce_start(progress, earlier, results, stderr)
        results.wait_for_earlier_jobs(lambda log: _announce_earlier_job(log, stderr, detached))
        with closing(_display(progress, stderr, args.quiet)) as display:
            scheduler = Scheduler(service, batch, options, results, progress, display)
            scheduler.run(earlier.remaining(plan), earlier.attempts)
        if record:
            finish_record(record, scheduler)
    service.wait_for_site_hooks()
    _finish(scheduler, progress, results, stderr, args.quiet)
    if detached:
        detached.end_batch(scheduler.exit_status)
    elif scheduler.signal:
        exit_by_signal(scheduler.signal)
    return scheduler.exit_status


def _announce_earlier_job(log: str, stderr: Stderr, detached: DetachedJob | None) -> None:
    stderr.say(f"waiting for the end of an earlier batch's job: {log}")
    if detached:
        detached.take_place("an earlier batch's job has not ended")


def _file_name(path: str) -> str:
    return "stdin" if path == "-" else os.path.basename(path)


def _list_commands(tasks: Iterable[Task]) -> None:
    for task in tasks:
        # The list is UTF-8 whatever the locale is, and keeps its tabs, so that it can serve as a batch file.
        sys.stdout.buffer.write("\t".join(map(printable, task.text.split("\t"))).encode() + b"\n")


def _finish(
    scheduler: Scheduler, progress: Progress, results: ResultsFolder, stderr: Stderr, quiet: bool
) -> None:
    """Print the summary, and raise the error that ended the batch unless a signal has interrupted it."""
    if results.was_deleted:
        stderr.say(f"{results.path} was deleted while the batch ran, and has been written again")
    failed_before_any_job = scheduler.error and progress.not_run == progress.total
    faulty_devices = scheduler.steering.summary()
    has_news = progress.failed or progress.leftovers or faulty_devices
    all_went_well = progress.finished == progress.total and not has_news
    if not failed_before_any_job and not (quiet and all_went_well):
        for line in summary(progress, results.path, faulty_devices):
            stderr.say(line)
    if scheduler.signal:
        stderr.drain(_LAST_WRITE_S)
        return
    if stderr.is_behind or scheduler.error:
        # The batch holds no lease any more, so it may now block until stderr is read. Unblock the signals
        # first, so that Ctrl-C can end that wait.
        restore_handlers()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)
        stderr.drain(None)
    if scheduler.error:
        raise scheduler.error


def _commands(args: argparse.Namespace) -> TaskSource:
    if args.file is not None and args.grid and args.command:
        raise UsageError(
            f"{args.file!r} is not part of a --grid; write its values with commas and no spaces, as in "
            "lr=0.1,0.3, and give each name its own --grid; or give a file without --grid and a command"
        )
    if args.file is not None and (args.grid or args.command):
        raise UsageError(f"give either a file ({args.file!r}), or --grid and a command after `--`; not both")
    if args.file is not None:
        return BatchFile(args.file)
    if args.command and (args.grid or args.repeat is not None):
        return Grid(args.grid or (), args.command)
    if args.command:
        raise UsageError(
            "a command needs --grid NAME=A,B or --repeat N to make a batch; for one job, use `hwlease run`"
        )
    if args.grid:
        raise UsageError("--grid needs a command after `--`, as in `-- python train.py --lr {lr}`")
    if args.repeat is not None:
        raise UsageError("--repeat needs a file, or a command after `--`, as in `-- python train.py {job}`")
    raise UsageError("nothing to run; give a file of commands, - for stdin, or --grid (see --help)")


def _log_folder(args: argparse.Namespace) -> str:
    """Return the log folder. The default name has no date in it, so that `--resume` finds it again."""
    if args.logs is not None:
        return str(args.logs)
    named = args.file not in (None, "-") and os.path.isfile(args.file)
    return f"{os.path.splitext(os.path.basename(args.file))[0] if named else 'batch'}.logs"


def _announce_start(
    progress: Progress, earlier: EarlierResults, results: ResultsFolder, stderr: Stderr
) -> None:
    if earlier.damaged_lines:
        stderr.say(f"ignoring {plural(earlier.damaged_lines, 'damaged line')} of {results.path}")
    before = f", {progress.done_before} of them done before" if progress.done_before else ""
    stderr.say(f"{plural(progress.total, 'job')}{before}; logs are in {results.folder}")


def _display(progress: Progress, stderr: Stderr, quiet: bool) -> Display:
    if not quiet and stderr.isatty():
        from hwlease.cli.views import tables
        from hwlease.features.batch.bar import Bar

        if (console := tables.console(stderr)).is_interactive:
            return Bar(progress, stderr, console)
    return Display(progress, stderr, failures_only=quiet)
