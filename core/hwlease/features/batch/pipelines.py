"""Rewriting a line's pipelines, so that a stage that fails is not hidden by the stages after it.

A shell gives `train | tee log` the exit status of `tee`. Bash's `pipefail` is no solution: it also fails
`yes | head`, where `yes` only wrote to a closed pipe, and /bin/sh may lack it. So each stage writes its
status to a spare descriptor, and a shell function works out the pipeline's status from those reports.

Most programs die of SIGPIPE when they write to a closed pipe. But Python exits with 1 or 120, and xargs with
123 or 125, as they do after other errors. To tell a closed pipe from a real failure, a `cat` copies each
stage's output to the next stage. That `cat` dies of SIGPIPE only if the stage wrote something after the next
stage had stopped reading.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hwlease.cli.shell_syntax import ASSIGNED_OUTPUT, Pipeline, Stage, parse

# These shell functions go before a rewritten line. REPORT and SPARE stand for the numbers in `_SpareFds`.
# - `_hwlease_stage N` sets a trap that reports the status of stage N, even if `set -e` ends the stage. It
#   leaves `$?` unchanged, for a stage such as `echo $? | tee log`. Stage 0 is the whole pipeline.
# - `_hwlease_copy N` starts the `cat` after stage N. That `cat` ignores signals, so that a job that is being
#   stopped can still print while it saves its work. Nothing waits for the `cat`, since a server that the
#   stage has started may keep the pipe open, as in `sh start.sh | grep -q ready`.
# - `_hwlease_note STATUS` writes the status of a failed background command to the failure file.
# - `_hwlease_wait NOTE PID...` waits for each pid, and returns the first status that is not 0. The shell's
#   own `wait` returns only that of the last pid. NOTE is a command that is given the status.
# - `_hwlease_judge COUNT FILE` reads the reports of COUNT stages. It stops at the report of stage 0, since a
#   `cat` that is still running would delay the end of its input. If a stage other than the last has failed,
#   it writes the status to FILE, unless SIGINT or SIGTERM killed the stage. The line itself may have sent
#   the signal, to end a background stage.
_FUNCTIONS = """\
_hwlease_stage() { set -- $? $1; trap "echo status_$2=\\$? >&REPORT" EXIT; return $1; }
_hwlease_copy() {
  trap '' HUP INT QUIT TERM USR1 USR2 ALRM; exec SPARE<&0 2>/dev/null
  { command -p cat <&SPARE || echo closed_$1=1 >&REPORT; } &
}
_hwlease_note() { [ $1 = 0 ] || echo $1 >> "$_hwlease_failure"; }
_hwlease_wait() {
  _hwlease_then=$1 _hwlease_first=; shift; [ $# != 0 ] || wait
  for _hwlease_pid; do wait "$_hwlease_pid" || _hwlease_first=${_hwlease_first:-$?}; done
  $_hwlease_then ${_hwlease_first:-0}; return ${_hwlease_first:-0}
}
_hwlease_judge() (
  set +eux; IFS=' '; n=0 result=0
  while read -r report && [ "${report%=*}" != status_0 ]; do eval "_hwlease_$report"; done
  while [ $((n += 1)) -le $1 ]; do
    eval "status=\\${_hwlease_status_$n:-137} closed=\\$_hwlease_closed_$n"
    case $n:$status:$closed in
      *:0:*) ;;
      $1:*) result=$status ;;
      *:141:* | *:1:1 | *:12[035]:1) ;;
      *:130:* | *:143:*) result=$status ;;
      *) result=$status
         [ -n "$2" ] || continue
         echo $status >> "$2"
         echo "hwlease: stage $n of a pipeline exited with $status" >&2 ;;
    esac
  done
  exit $result
)
"""
# In `train | tee log; evaluate`, the line's status is that of `evaluate`. So if the line ends with 0, these
# last lines exit with the first status in the failure file instead.
_LAST_LINES = """
_hwlease_status=$?
[ $_hwlease_status != 0 ] || [ ! -s "$_hwlease_failure" ] || read -r _hwlease_status < "$_hwlease_failure"
exit $_hwlease_status"""
# A line that has one of these words is not rewritten. Either it checks its pipelines itself, or it needs them
# to run in its own shell, and rewriting would move them into subshells. A grid's `sh -c` may also be given a
# script of several lines, which `parse` does not understand. `declare -f` prints a function for another
# shell, which would lack the functions above.
_LEFT_ALONE = re.compile(r"PIPESTATUS|pipefail|lastpipe|\bjobs -[a-z]+ *\||\n|(?:declare|typeset) -f")
# A function that the line exports, as for `xargs bash -c`, calls the functions above in the child shell.
_EXPORTS = "export _hwlease_failure; export -f _hwlease_{stage,copy,note,wait,judge}\n"
# `tail -f` exits as soon as the next stage closes the pipe. With a `cat` in between, it would not notice
# until it had more to write, so no `cat` is put after `tail`.
_WATCHES_ITS_READER = re.compile(r"(?<![\w.-])tail\s")
_KILL = re.compile(r"\bp?kill(?:all)?\b")
# If `a` fails in `a & b & wait`, the line still exits with 0, so the rewritten line notes the failure. A line
# that uses `$!` or `jobs` is assumed to check its background commands itself.
_BARE_WAIT = re.compile(r"\bwait\s*(?:$|[;&|)#])")
_USES_PIDS = re.compile(r"\$\{?!|\bjobs -")
# `wait $a $b`, `wait $pids` and `wait $a; wait $b` hide failures too. `train & wait $!` is just `train`.
_WAIT_FOR_PIDS = re.compile(r"""wait\s+"?\$(?!!"?\s*$)""")
_ASSIGNMENT = re.compile(r"\w+\+?=")
# This finds the descriptors that a line uses itself, as in `9>lock` or `>&3`.
_USED_FD = re.compile(r"\b\d(?=[<>])|(?<=[<>]&)\d")

FAILURE_FILE = "_hwlease_failure"
"""The shell variable that must hold the path of a file, which the script creates if a stage fails."""


class _SpareFds(NamedTuple):
    """Two descriptor numbers that a line does not use. /bin/sh allows only the numbers up to 9."""

    report: str
    """The stages write their statuses to this descriptor."""
    stdout: str
    """This descriptor keeps the line's own stdout while a pipeline runs."""


def script_that_checks_stages(line: str, is_bash: bool) -> str | None:
    """Return a script that runs a line and fails if a stage does, or None if the line needs none."""
    if not ("|" in line or "wait" in line) or _LEFT_ALONE.search(line):
        return None
    pipelines, spare = parse(line, is_bash), sorted(set("3456789").difference(_USED_FD.findall(line)))
    if pipelines is None or len(spare) < 2:
        return f"set -o pipefail; {line}" if is_bash else None
    fds = _SpareFds(*spare[-2:])
    rewritten = _Rewriter(line, fds, is_bash).rewrite(0, len(line), pipelines, is_tested=False)
    if rewritten == line:
        return None
    functions = _FUNCTIONS.replace("REPORT", fds.report).replace("SPARE", fds.stdout)
    return functions + (_EXPORTS if is_bash and "export -f" in line else "") + rewritten + _LAST_LINES


class _Rewriter:
    """Copies parts of a line, and replaces each pipeline in them that could hide a failure."""

    def __init__(self, line: str, fds: _SpareFds, is_bash: bool) -> None:
        self._line, self._fds, self._is_bash = line, fds, is_bash
        self._has_kill = bool(_KILL.search(line))
        # A signal that the line sends or traps makes `wait` fail, although the work has not failed.
        self._checks_waits = not (self._has_kill or "trap " in line)
        self._ignores_background = bool(_BARE_WAIT.search(line)) and not _USES_PIDS.search(line)

    def rewrite(self, start: int, end: int, pipelines: Sequence[Pipeline], is_tested: bool) -> str:
        replacements = (
            (each.stages[0].start, each.stages[-1].end, self._checked(each, is_tested or each.is_tested))
            for each in pipelines
            # In `monitor | tee log & train; kill $!`, the background pipeline is not rewritten, since `kill`
            # would then signal a wrapping subshell instead of the pipeline.
            if not (each.is_in_background and self._has_kill)
        )
        return self._replace(start, end, replacements)

    def _replace(self, start: int, end: int, replacements: Iterator[tuple[int, int, str]]) -> str:
        parts = []
        for first, last, text in replacements:
            parts += [self._line[start:first], text]
            start = last
        return "".join([*parts, self._line[start:end]])

    def _checked(self, pipeline: Pipeline, is_tested: bool) -> str:
        text = self._pipeline(pipeline, is_tested)
        if pipeline.is_in_background and self._ignores_background and not is_tested:
            return f"(trap '_hwlease_note $?' EXIT; ( {text} ))"
        return text

    def _pipeline(self, pipeline: Pipeline, is_tested: bool) -> str:
        if len(pipeline.stages) == 1:
            return self._stage(pipeline.stages[0], is_tested)
        (report, stdout), parts = self._fds, []
        for number, stage in enumerate(pipeline.stages, 1):
            text, stderr = self._stage(stage, is_tested), " 2>&1" if stage.pipe == "|&" else ""
            # When a job is stopped, `tee` must outlive the program that feeds it. Otherwise that program's
            # next message would hit a closed pipe and kill it while it saves its work. So `tee` ignores these
            # signals, and exits at the end of its input.
            if number > 1 and stage.words and stage.words[0][1] == "tee":
                text = f"trap '' HUP INT TERM; {text}"
            parts.append(f"(_hwlease_stage {number} && :; ( {text} ){stderr} {report}>&- {stdout}>&-)")
            if stage.pipe and not _WATCHES_ITS_READER.search(text):
                parts.append(f"_hwlease_copy {number}")
        judge = f"_hwlease_judge {len(pipeline.stages)}" + ("" if is_tested else f' "${FAILURE_FILE}"')
        stages = f"(_hwlease_stage 0 && :; {' | '.join(parts)})"
        return f"{{ {stages} {report}>&1 >&{stdout} | {judge}; }} {stdout}>&1"

    def _stage(self, stage: Stage, is_tested: bool) -> str:
        if stage.words and not stage.body and all(_ASSIGNMENT.match(word) for _, word in stage.words):
            return self._replace(stage.start, stage.end, self._assigned_outputs(stage))
        if self._checks_waits and _WAIT_FOR_PIDS.match(self._line, stage.start, stage.end):
            note = ":" if is_tested or "$?" in self._line else "_hwlease_note"
            return f"_hwlease_wait {note}{self._line[stage.start + len('wait') : stage.end]}"
        return self.rewrite(stage.start, stage.end, stage.body, is_tested)

    def _assigned_outputs(self, stage: Stage) -> Iterator[tuple[int, int, str]]:
        """Rewrite the pipeline in `loss=$(evaluate | tail -1)`, whose status becomes the assignment's."""
        for start, word in stage.words:
            if (found := ASSIGNED_OUTPUT.fullmatch(word)) and (inner := parse(found[2], self._is_bash)):
                rewriter = _Rewriter(found[2], self._fds, self._is_bash)
                text = rewriter.rewrite(0, len(found[2]), inner, is_tested=True)
                yield start + found.start(2), start + found.end(2), text
