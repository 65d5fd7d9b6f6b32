"""Making a completion script with shtab, from the parsers of all installed commands."""

from __future__ import annotations

import argparse
import re
from contextlib import suppress

import shtab

from hwlease.cli.commands import Command, command_names, load_command

_PLAIN_WORD = re.compile(r"[\w.+=,:/@%-]+")
"""The shells evaluate the words that they offer, so a choice such as `$(x)` or `a b` is not offered."""
_PATHS = {"FILE": shtab.FILE, "DIR": shtab.DIRECTORY}

# shtab cannot complete the job's own command line, which follows `--`. These shell functions leave the words
# after `--` to the shell's usual completion, and pass the words before it to shtab's function.
_BASH_WRAPPER = """
_hwlease() {
  local i
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${COMP_WORDS[i]} == -- ]] || continue
    if declare -F _command_offset >/dev/null; then  # This comes with the package bash-completion.
      _command_offset $((i + 1))
    elif ((COMP_CWORD == i + 1)) && [[ $2 != */* ]]; then
      mapfile -t COMPREPLY < <(compgen -c -- "$2")
    else
      compopt -o default 2>/dev/null
      COMPREPLY=()
    fi
    return 0
  done
  # bash splits words at = and :, which would make three arguments of `cuda:0` or `--memory=20G`.
  local kept=() word previous=
  for word in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
    if [[ $word == = && $previous == --* ]]; then
      kept+=("")
    elif [[ $word == [=:] || $previous == [=:] ]]; then
      kept[${#kept[@]}-1]+=$word
    else
      kept+=("$word")
    fi
    previous=$word
  done
  local COMP_WORDS=("${kept[@]}") COMP_CWORD=$((${#kept[@]} - 1))
  _shtab_hwlease "$@"
}

complete -o bashdefault -F _hwlease hwlease"""
_ZSH_WRAPPER = """
_hwlease() {
  local dashes=${words[(ie)--]}
  if (( dashes < CURRENT )); then
    shift $dashes words
    (( CURRENT -= dashes ))
    _normal
  else
    _shtab_hwlease "$@"
  fi
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
  _hwlease "$@"
else
  (( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }
  compdef _hwlease hwlease
fi"""
_ZSH_FLAG_WITH_VALUE = re.compile(r'^(  "\*?--[\w-]+)(?=\[(?:\\.|[^\\\]])*\]:)', re.MULTILINE)
"""zsh understands `--report=FILE` only if the flag's name ends in `=` in the script."""
_ZSH_REGISTRATION = "\nif [[ $zsh_eval_context[-1] == eval ]]"
"""The start of the last part of shtab's script, which registers its function. `_ZSH_WRAPPER` replaces it."""


def completion_script(shell: str) -> str:
    """Return the script for `bash` or `zsh`."""
    script = shtab.complete(_whole_parser(), shell)
    if shell == "bash":
        return script + "\n" + _BASH_WRAPPER
    script = _ZSH_FLAG_WITH_VALUE.sub(r"\1=", script.partition(_ZSH_REGISTRATION)[0])
    return script + _ZSH_WRAPPER


def _whole_parser() -> argparse.ArgumentParser:
    """Return one parser for all commands. Only shtab needs it, and building it imports every command."""
    parser = argparse.ArgumentParser(prog="hwlease")
    parser.add_argument("--version", action="version", help="show the version")
    subparsers, commands = parser.add_subparsers(), _working_commands()
    for name, command in commands.items():
        _describe_values(command.parser)
        # shtab formats a description as argparse does a help text, in which % is special.
        summary = command.summary.replace("%", "%%")
        subparsers.add_parser(name, parents=[command.parser], add_help=False, help=summary)
    helper = subparsers.add_parser("help", add_help=False, help="Show a command's help.")
    helper.add_argument("command", choices=list(commands))
    return parser


def _working_commands() -> dict[str, Command]:
    commands = {}
    for name in command_names():
        if name != "help" and _PLAIN_WORD.fullmatch(name):
            with suppress(Exception):  # `hwlease help NAME` shows why a command is left out.
                command = load_command(name)
                # Formatting the help adds the plugins' flags to the parser. It also raises for a malformed
                # help text, which would otherwise make shtab fail for all commands.
                command.parser.format_help()
                commands[name] = command
    return commands


def _describe_values(parser: argparse.ArgumentParser) -> None:
    """Tell shtab what each argument takes, going by its metavar: `FILE`, `DIR`, or words as in `a|b`."""
    for action in parser._actions:
        metavar = action.metavar if isinstance(action.metavar, str) else ""
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                _describe_values(subparser)
        elif action.choices:
            action.choices = [each for each in map(str, action.choices) if _PLAIN_WORD.fullmatch(each)]
        elif metavar in _PATHS:
            vars(action).setdefault("complete", _PATHS[metavar])
        elif "|" in metavar:
            action.choices = [word for word in metavar.split("|") if word.isalpha() and word.islower()]
        # shtab copies the metavar unescaped into a colon-separated list in zsh's script, so replace the
        # characters that could break that list.
        action.metavar = re.sub(r"[^\w|=,]+", "_", metavar) or None
