"""The argument parser of the `memrl` command and its subcommands."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NoReturn

from memrl.cli import commands
from memrl.errors import InputError, make_unknown_name_error, match_name

_HELP_ARGUMENTS = ("-h", "--help", "help")
_ARGUMENTS_BEFORE_PATH = ("--", "--out", "--video")


class _Parser(argparse.ArgumentParser):
    """Raises `InputError` where argparse would print the usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


class _SubcommandParser(_Parser):
    """Accepts options between KEY=VALUE arguments, and paths that start with a dash."""

    def __init__(self, **options: Any) -> None:
        self._option_names: set[str] = set()
        super().__init__(**options)

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        action = super().add_argument(*names, **options)
        self._option_names.update(action.option_strings)
        return action

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        # The parent parser calls this. A parser that has subparsers cannot parse intermixed arguments.
        arguments = [
            self._escape_path(argument, previous)
            for previous, argument in pairwise(["", *args])
            if argument != "--"
        ]
        return self.parse_intermixed_args(arguments, namespace), []

    def _escape_path(self, argument: str, previous: str) -> str:
        """Prefix a path that starts with a dash with `./`, and reject an unknown option."""
        name = argument.partition("=")[0]
        if not argument.startswith("-") or name in self._option_names:
            return argument
        is_path = previous in _ARGUMENTS_BEFORE_PATH or os.path.lexists(argument)
        if not is_path and re.fullmatch(r"--?[\w-]+", name):
            raise make_unknown_name_error("option", name, self._option_names)
        return f"./{argument}"


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse a command line. Calling the result's `handler` with the result runs the subcommand.

    Raises:
        InputError: The subcommand or an option is unknown, or an argument is missing.
    """
    parser, command_names = _build_parser()
    if not argv or argv[0] in _HELP_ARGUMENTS:
        # `print_help` would swallow a BrokenPipeError.
        return argparse.Namespace(handler=lambda _: print(parser.format_help(), end=""))
    return parser.parse_args([match_name("command", argv[0], command_names), *argv[1:]])


def _build_parser() -> tuple[argparse.ArgumentParser, list[str]]:
    """Return the parser and the names of its subcommands."""
    parser = _Parser("memrl", description="Reinforcement-learning agents with memory.", allow_abbrev=False)
    subparsers = parser.add_subparsers(
        title="commands", metavar="COMMAND", prog="memrl", parser_class=_SubcommandParser
    )

    def add_command(
        name: str, handler: Callable[[argparse.Namespace], None], usage: str
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(
            name,
            usage=f"memrl {name} {usage}".rstrip(),
            help=handler.__doc__,
            description=handler.__doc__,
            allow_abbrev=False,
        )
        subparser.set_defaults(handler=handler)
        return subparser

    train = add_command(
        "train",
        commands.run_train,
        "agent=NAME env=NAME [config=FILE steps=N seed=0 out=DIR device=auto agent.KEY=... env.KEY=...]",
    )
    _add_settings_arguments(train)

    resume = add_command("resume", commands.run_resume, "RUN [steps=N device=auto eval_every=N] [--trust]")
    _add_run_arguments(resume)

    evaluate = add_command(
        "eval",
        commands.run_eval,
        "RUN [episodes=100 seed=S device=auto agent.KEY=... env.KEY=...] [--json] [--video FILE] [--trust]",
    )
    _add_run_arguments(evaluate)
    evaluate.add_argument("--json", action="store_true", help="print the result as one JSON object")
    evaluate.add_argument(
        "--video", metavar="FILE", help="write the first video_episodes=3 episodes to an .mp4 or .gif file"
    )

    inspect = add_command(
        "inspect",
        commands.run_inspect,
        "RUN [episodes=3 steps=1000 seed=S megabytes=24 agent.KEY=... env.KEY=...] "
        "[--out PAGE.html] [--trust]",
    )
    _add_run_arguments(inspect)
    inspect.add_argument("--out", metavar="PAGE.html", help="output file; default: RUN's name + .html")

    sweep = add_command(
        "sweep",
        commands.run_sweep,
        "agent=A,B env=NAME seed=0..4 out=DIR [KEY=VALUE,... jobs=N cpus=N gpus=N] [--ray HOST:PORT]",
    )
    _add_settings_arguments(sweep)
    sweep.add_argument("--ray", metavar="HOST:PORT", help="train on the Ray cluster with this head node")

    compare = add_command("compare", commands.run_compare, "RUN_OR_SWEEP... [--out DIR] [--at STEP]")
    compare.add_argument("runs", nargs="+", metavar="RUN_OR_SWEEP", help="a run, or a directory of runs")
    compare.add_argument("--out", metavar="DIR", help="also write CSV and Markdown tables and plots to DIR")
    compare.add_argument("--at", metavar="STEP", help="use the evaluations at this step, such as 500k")

    add_command("list", commands.run_list, "")

    config = add_command("config", commands.run_config, "agent=NAME env=NAME [config=FILE KEY=VALUE ...]")
    _add_settings_arguments(config)

    line_separator = "\n" + " " * len("usage: ")
    parser.usage = line_separator.join(str(subparser.usage) for subparser in subparsers.choices.values())
    return parser, list(subparsers.choices)


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run directory")
    _add_settings_arguments(parser)


def _add_settings_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "settings", nargs="*", default=[], metavar="KEY=VALUE", help="`memrl config` lists the keys"
    )
    parser.add_argument(
        "--trust", action="store_true", help="execute the user code that a run's config names"
    )
