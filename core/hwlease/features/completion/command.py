"""Print the script that makes Tab complete hwlease's commands and flags.

The script lists what is installed now, including the commands and flags of
plugins. If you save it in a file, make it again after installing a plugin.
"""

from __future__ import annotations

import argparse

EXAMPLE = """\
eval "$(hwlease completion bash)"    # in ~/.bashrc
eval "$(hwlease completion zsh)"     # in ~/.zshrc"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"), help="the shell that will read the script")


def execute(args: argparse.Namespace) -> int:
    from hwlease.features.completion.script import completion_script

    print(completion_script(args.shell))
    return 0
