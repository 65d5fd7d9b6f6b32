"""The part of a command that other users may see: its program and its script, as in `python train.py`.

Arguments and assignments can hold tokens. So a word is shown only if it is known to be a program or a script,
and whatever is not understood is left out.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import lru_cache

_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
_WRAPPERS = ("env", "exec", "nohup", "setsid", "time", "nice")
"""Programs that only run the rest of their arguments. `nohup python a.py` is shown as `python a.py`."""
_INTERPRETERS = ("node", "perl", "ruby", "julia", "lua", "Rscript")
_SCRIPT_RUNNERS = ("torchrun", "deepspeed", "accelerate")


@lru_cache(maxsize=64)
def public_command(command: tuple[str, ...]) -> tuple[str, ...]:
    """Return a command's program and its script, if any. For `sh -c LINE`, look inside LINE."""
    wrapper: tuple[str, ...] = ()
    for position, word in enumerate(command):
        if word.startswith("-"):
            break
        if "=" in word:
            continue
        if os.path.basename(word) not in _WRAPPERS:
            program = _without_arguments(word)
            return tuple(map(_without_arguments, _program_and_script(program, command[position + 1 :])))
        wrapper = (word,)
    return wrapper


def _without_arguments(word: str) -> str:
    """Return `train.py` for a word such as `train.py --token X`, unless a file has that whole name."""
    name = word.partition("=")[0].partition("(")[0].split()
    return word if name == [word] or os.path.exists(word) else "".join(name[:1])


def _program_and_script(program: str, arguments: Sequence[str]) -> tuple[str, ...]:
    name = os.path.basename(program).rstrip("0123456789.")
    if name in _SHELLS:
        return _of_shell(program, arguments)
    if name in ("python", "pypy"):
        return (program, *_python_script(arguments))
    if name in _SCRIPT_RUNNERS:
        return (program, *_script_of_runner(arguments))
    if name in _INTERPRETERS and arguments and not arguments[0].startswith("-"):
        return (program, arguments[0])
    return (program,)


def _python_script(arguments: Sequence[str]) -> Sequence[str]:
    """Return the script, or `-m` and the module. Code that is given with `-c` counts as an argument."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            return (word,)
        # Strip Python's flags that take no value, such as the `u` of `-um pytest`.
        option = word[1:].lstrip("bBdEiIOPqsSuvx")
        if option.startswith("m"):
            return ("-m", option[1:] or next(words, ""))
        if option in ("W", "X"):
            next(words, None)
        elif word == "-" or option[:1] not in ("", "W", "X"):
            break
    return ()


def _script_of_runner(arguments: Sequence[str]) -> Sequence[str]:
    for word in arguments:
        if word in ("-m", "--module", "--no-python", "--no_python"):
            break
        if word.endswith(".py") and not word.startswith("-") and "=" not in word:
            return (word,)
    return ()


def _of_shell(shell: str, arguments: Sequence[str]) -> tuple[str, ...]:
    words, flags = iter(arguments), ""
    for word in words:
        if word.startswith("--"):
            if word in ("--rcfile", "--init-file"):
                next(words, None)
        elif word.startswith(("-", "+")):
            flags += word
            for _ in range(word.lower().count("o")):
                next(words, None)
        elif "c" in flags:
            from hwlease.engine.store.shell_line import main_command

            return public_command(main_command(word)) or (shell,)
        else:
            # With `-s` the script comes from stdin, and this word is its first argument.
            return (shell,) if "s" in flags else (shell, word)
    return (shell,)
