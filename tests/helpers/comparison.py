"""Helpers for comparison tests: synthetic run directories with known results."""

import csv
import json

import yaml

from memrl.checkpoint.migrations import FORMAT_VERSION

EPISODES = [(250, 1.0, 1, "train"), (500, 2.0, 0, "train"), (950, 3.5, 1, "train"), (1000, 6.5, 0, "train")]

_STEPS_PER_SECOND = 100


def write_synthetic_run(
    directory,
    seed=0,
    score=1.0,
    *,
    agent=(),
    env=(),
    episodes=EPISODES,
    evaluations=(),
    trained_steps=None,
    **run_settings,
):
    """Write a run of `dqn` on CartPole for 1000 steps, unless the arguments override that.

    Args:
        directory: The run directory to create.
        seed: The seed. The final success rate is `seed / 10`.
        score: The final evaluation's mean return, or None for no final evaluation.
        agent: Agent settings.
        env: Env settings. If they include `name`, no defaults are added.
        episodes: Training episodes, as (step, return, failures, role).
        evaluations: Periodic evaluations, as (step, mean return).
        trained_steps: The step at which training stopped, if that is before `steps`.
        **run_settings: Top-level settings.
    """
    directory.mkdir(parents=True)
    env_defaults = {} if "name" in env else {"name": "gym", "count": 10, "id": "CartPole-v1"}
    config = {"format": FORMAT_VERSION, "steps": 1000, "seed": seed, "threads": 1, **run_settings}
    config["agent"] = {"name": "dqn", **dict(agent)}
    config["env"] = env_defaults | dict(env)
    (directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    lines = ["step,seconds,return,length,success,failures,role"]
    for step, episode_return, failures, role in episodes:
        lines.append(f"{step},{step / _STEPS_PER_SECOND},{episode_return},9,{1 - failures},{failures},{role}")
    (directory / "episodes.csv").write_text("\n".join(lines) + "\n")

    lines = ["step,seconds,episodes,return_mean,return_std,success_rate,failures,length_mean"]
    for step, return_mean in evaluations:
        lines.append(f"{step},{step / _STEPS_PER_SECOND},5,{return_mean},0.5,,0,9.0")
    (directory / "evaluations.csv").write_text("\n".join(lines) + "\n")

    steps = trained_steps or config["steps"]
    summary = {
        "steps": steps,
        "seconds": steps / _STEPS_PER_SECOND,
        "episodes": len(episodes),
        "failures": sum(failures for _, _, failures, _ in episodes),
        "evaluation": None if score is None else {"return_mean": score, "success_rate": seed / 10},
    }
    (directory / "summary.json").write_text(json.dumps(summary))
    return directory


def list_labels(comparison):
    return [group.label for group in comparison.groups]


def read_csv_rows(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))
