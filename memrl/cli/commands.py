"""The subcommands. The docstring of each `run_` function is its help text.

Modules that import torch are imported inside the functions, so that `memrl --help` and `memrl list` are fast.
"""

import contextlib
import dataclasses
import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import memrl
from memrl.errors import InputError
from memrl.utils.files import expand_user


def run_train(arguments: Namespace) -> None:
    """Train an agent in a new run directory."""
    overrides = _parse_training_overrides(arguments)
    agent, env = _pop_agent_and_env(overrides)
    output_directory = overrides.pop("out", None)
    _print_training_report(memrl.train(agent, env, overrides, out=output_directory))


def run_resume(arguments: Namespace) -> None:
    """Continue training from a run's latest checkpoint. steps=N sets the new total."""
    overrides = _parse_overrides(arguments.settings)
    _print_training_report(memrl.resume(arguments.run, overrides, trust=arguments.trust))


def run_eval(arguments: Namespace) -> None:
    """Evaluate a run's latest checkpoint."""
    from memrl.api import EvalSettings

    overrides = _parse_overrides(arguments.settings)
    eval_values = _pop_keys(overrides, vars(EvalSettings()))
    if "video" in overrides or ("video_episodes" in eval_values and arguments.video is None):
        raise InputError("specify the video file as --video FILE")
    with contextlib.redirect_stdout(sys.stderr):  # some envs print, and stdout is reserved for the result
        evaluation = memrl.evaluate(
            arguments.run, overrides, video=arguments.video, trust=arguments.trust, **eval_values
        )
    print(json.dumps(dataclasses.asdict(evaluation)) if arguments.json else evaluation)
    if arguments.video:
        print(f"Saved the video to {arguments.video}", file=sys.stderr)


def run_inspect(arguments: Namespace) -> None:
    """Run episodes and write an HTML report of what the agent retrieved at each step."""
    from memrl.api import load_run
    from memrl.inspection.results import InspectSettings, parse_report_path
    from memrl.settings import parse_settings

    overrides = _parse_overrides(arguments.settings)
    output_file = overrides.pop("out", arguments.out)
    path = parse_report_path(_choose_report_path(arguments.run) if output_file is None else output_file)
    inspect_keys = list(vars(InspectSettings()))
    settings = parse_settings(InspectSettings, _pop_keys(overrides, inspect_keys))
    with contextlib.redirect_stdout(sys.stderr):  # some envs print
        run = load_run(arguments.run, overrides, arguments.trust, [*inspect_keys, "out"])
        inspection = run.inspect(settings.episodes, settings.steps, settings.seed)
        inspection.save(path, settings.megabytes)

    lengths = ", ".join(f"{len(episode):,}" for episode in inspection.episodes)
    truncation_note = (
        "" if inspection.finished[-1] else f"; steps={settings.steps} truncated the last episode"
    )
    print(f"Steps in each episode: {lengths}{truncation_note}")
    megabytes = path.stat().st_size / 1e6
    print(f"Wrote {path} ({megabytes:.1f} MB). Open it in a browser: {path.resolve().as_uri()}")


def run_sweep(arguments: Namespace) -> None:
    """Train every combination of lists (a,b) and ranges (0..4). Rerun it to finish incomplete runs."""
    overrides: dict[str, str] = {}
    for key, value in map(_parse_override, arguments.settings):
        if key in overrides and key != "out":
            overrides[key] += f",{value}"  # a shell expands seed={0..2} to seed=0 seed=1 seed=2
        else:
            overrides[key] = value
    agent, env = _pop_agent_and_env(overrides)
    output_directory = overrides.pop("out", "")
    sweep = memrl.sweep(agent, env, overrides, out=output_directory, ray=arguments.ray, trust=arguments.trust)
    print(sweep)
    if sweep.failed:
        raise SystemExit(1)
    print("Next:\n ", format_command("compare", sweep.path))


def run_compare(arguments: Namespace) -> None:
    """Compare runs, with statistics across seeds."""
    comparison = memrl.compare(arguments.runs, at=arguments.at)
    print(comparison, end="\n\n", flush=True)
    if arguments.out is None:
        print("Add --out DIR for plots, and the tables as CSV and Markdown.")
    else:
        files = comparison.save(arguments.out)
        print(f"Wrote to {files[0].parent}: {', '.join(file.name for file in files)}")


def run_list(arguments: Namespace) -> None:
    """List the installed agents, envs and memories, with their requirements."""
    for group, descriptions in memrl.available().items():
        print(group.replace("_", " ").capitalize())
        for name, description in descriptions.items():
            print(f"  {name:<11} {description}")


def run_config(arguments: Namespace) -> None:
    """Print the settings that train would use, with their help texts."""
    overrides = _parse_training_overrides(arguments)
    agent, env = _pop_agent_and_env(overrides)
    overrides.pop("out", None)  # so that the arguments of any train command are accepted
    print(memrl.config(agent, env, overrides).format_settings())


def format_command(command: str, run: Path, *overrides: str, trust: bool = False) -> str:
    """Return a `memrl` command line for the directory `run`, quoted for a shell."""
    directory = f"./{run}" if str(run).startswith("-") else str(run)
    options = ["--trust"] if trust else []
    return shlex.join(["memrl", command, directory, *overrides, *options])


def _parse_override(argument: str) -> tuple[str, str]:
    key, separator, value = argument.partition("=")
    if not key or not separator:
        raise InputError(f"expected KEY=VALUE with no spaces around the =, got {argument!r}")
    return key, value


def _parse_overrides(arguments: Iterable[str]) -> dict[str, str]:
    return dict(map(_parse_override, arguments))


def _parse_training_overrides(arguments: Namespace) -> dict[str, str]:
    overrides = _parse_overrides(arguments.settings)
    if arguments.trust:
        overrides["trust"] = "true"
    return overrides


def _pop_agent_and_env(overrides: dict[str, str]) -> tuple[str, str]:
    """A missing name is returned as "", since the `config=` file may provide it."""
    return overrides.pop("agent", ""), overrides.pop("env", "")


def _pop_keys(overrides: dict[str, str], keys: Iterable[str]) -> dict[str, Any]:
    return {key: overrides.pop(key) for key in keys if key in overrides}


def _choose_report_path(run: str) -> Path:
    """Use the working directory, unless it is inside the run, which inspection must not modify."""
    run_directory = expand_user(run).resolve()
    directory = run_directory.parent if Path.cwd().is_relative_to(run_directory) else Path()
    return directory / f"{run_directory.name}.html"


def _print_training_report(run: memrl.Run) -> None:
    summary = run.summary
    trust = bool(run.config.find_user_code())
    print(f"Trained {summary['steps']:,} steps in {summary['seconds']:.0f} s. Saved to {run.path}")
    if summary["evaluation"]:
        print(f"Evaluation, {memrl.Evaluation(**summary['evaluation'])}")
    print("Next:")
    print(" ", format_command("inspect", run.path, trust=trust))
    print(" ", format_command("eval", run.path, f"seed={run.config.run.seed + 1}", trust=trust))
    print(" ", format_command("resume", run.path, f"steps={2 * summary['steps']}", trust=trust))
    print(" ", shlex.join(["tensorboard", f"--logdir={run.path / 'tensorboard'}"]))
