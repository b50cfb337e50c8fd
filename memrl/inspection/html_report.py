"""Render recordings as one HTML file that needs no server and no network."""

import dataclasses
import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from memrl.env import Env, FloorPlan
from memrl.inspection.encoding import encode_array, stack_padded
from memrl.inspection.read_table import ReadTable
from memrl.inspection.recording import RecordedStep, Recording
from memrl.inspection.step_table import StepTable
from memrl.inspection.stores import summarize_stores
from memrl.inspection.training_history import InspectedRun
from memrl.training.evaluation import evaluation_context, make_evaluation_env

GENERATOR_TAG = b'<meta name="generator" content="memrl inspect">'  # identifies a file as a report
# Env settings whose values name the task in the page header.
TASK_NAME_SETTINGS = ("id", "game", "scenario", "task")

# Concatenated into one module in this order, so each script's top level may use the scripts before it.
_SCRIPTS = (
    "decode.js",
    "dom.js",
    "images.js",
    "reads.js",
    "plots.js",
    "maze.js",
    "actions.js",
    "cards.js",
    "playback.js",
    "panel.js",
    "main.js",
)
_USABLE_FRACTION = 0.92  # of the size budget, leaving a margin for the assets and the last chunk of frames
_MIN_FRAME_FRACTION = 0.1  # of the size budget, reserved for source frames however large the other data is
_BYTES_PER_SOURCE_STEP = 20  # for its pose, age and successor


def render_report(
    run: InspectedRun, recordings: Sequence[Recording], megabytes: float, initial_step: int = 0
) -> str:
    """Return the inspector page as HTML.

    Args:
        run: The run that was recorded.
        recordings: One or more episodes from the same call to a recording function.
        megabytes: The page size up to which frames of training steps are added.
        initial_step: The index of the step at which the page opens.
    """
    with make_evaluation_env(run.config) as env, evaluation_context(run.agent, run.config), torch.no_grad():
        env.watch()  # `steps_per_second` is known only after this call
        data = _encode_recordings(run, recordings, env, megabytes * 1e6)
    data["initialStep"] = initial_step
    # User-defined text reaches the page only through this JSON, which has no "<" that could start markup.
    data_json = json.dumps(data, allow_nan=False).replace("<", "\\u003c")
    return (
        _read_asset("page.html")
        .replace("/* style */", _read_asset("page.css"))
        .replace("/* script */", "\n".join(_read_asset(name) for name in _SCRIPTS))
        .replace("/* data */", data_json)
    )


def _read_asset(name: str) -> str:
    return (files("memrl.inspection") / "assets" / name).read_text("utf-8")


def _encode_recordings(
    run: InspectedRun, recordings: Sequence[Recording], env: Env, budget_bytes: float
) -> dict[str, Any]:
    history = recordings[0].history
    recorded_steps = [recorded for recording in recordings for recorded in recording.recorded_steps]
    read_tables = _build_read_tables(recorded_steps, env)
    encoded_reads = [table.encode() for table in read_tables]
    data = {
        **_encode_metadata(run, env),
        **_encode_decisions(recorded_steps),
        "stores": [dataclasses.asdict(summary) for summary in summarize_stores(run, history)],
        "episodes": [_encode_episode(recording, run.env_is_as_trained) for recording in recordings],
        "reads": [read for read, _ in encoded_reads],
    }

    step_table = StepTable(recorded_steps, history, env)
    if read_tables:
        ranked_sources = [table.rank_sources() for table in read_tables]
        source_ids = np.concatenate([ids for ids, _ in ranked_sources])
        source_ranks = np.concatenate([ranks for _, ranks in ranked_sources])
        used_bytes = len(json.dumps(data)) + step_table.atlas_bytes
        used_bytes += _BYTES_PER_SOURCE_STEP * len(np.unique(source_ids))
        frame_budget = max(_USABLE_FRACTION * budget_bytes - used_bytes, _MIN_FRAME_FRACTION * budget_bytes)
        step_table.add_source_steps(source_ids, source_ranks, frame_budget)
    for read, item_sources in encoded_reads:
        read["sourceSteps"] = encode_array(step_table.find_indices(item_sources), "int32")
    data["steps"] = step_table.encode()
    return data


def _build_read_tables(recorded_steps: Sequence[RecordedStep], env: Env) -> list[ReadTable]:
    """Build a table for each read with a non-empty value, in order of first appearance."""
    names = dict.fromkeys(
        name
        for recorded in recorded_steps
        for name, read in recorded.reads.items()
        if read.evidence.value.size
    )
    actions = env.spec.actions
    action_count = int(actions.n) if isinstance(actions, spaces.Discrete) else None
    return [ReadTable(name, recorded_steps, action_count) for name in names]


def _encode_metadata(run: InspectedRun, env: Env) -> dict[str, Any]:
    actions = env.spec.actions
    action_bounds = None
    if isinstance(actions, spaces.Box) and actions.is_bounded():
        action_bounds = encode_array(np.stack([actions.low.ravel(), actions.high.ravel()]))
    env_settings = vars(run.config.env)
    task_names = [str(env_settings[key]) for key in TASK_NAME_SETTINGS if key in env_settings]
    return {
        "runName": run.path.resolve().name,
        "agentName": _strip_path(run.config.agent_name),
        "envName": " ".join(_strip_path(name) for name in (run.config.env_name, *task_names)),
        "trainingSteps": run.agent.steps,
        "actionNames": env.action_names() or [f"action {index}" for index in range(spaces.flatdim(actions))],
        "actionBounds": action_bounds,
        "valueLabel": run.agent.value_label,
        "envBounds": env.spec.bounds and [float(bound) for bound in env.spec.bounds],
        "stepsPerSecond": env.steps_per_second,
    }


def _strip_path(name: str) -> str:
    """Remove a module or directory prefix. Reports are shared, so they must not reveal local paths."""
    return name.rpartition(":")[2].rpartition("/")[2]


def _encode_decisions(recorded_steps: Sequence[RecordedStep]) -> dict[str, Any]:
    expected_returns = np.array([recorded.expected_return for recorded in recorded_steps], float)
    data = {"expectedReturn": encode_array(expected_returns)}
    per_action_fields = {
        "actionValues": [recorded.values for recorded in recorded_steps],
        "allowed": [recorded.allowed for recorded in recorded_steps],
    }
    for key, arrays in per_action_fields.items():
        if any(array is not None for array in arrays):
            data[key] = encode_array(stack_padded(arrays, np.nan))
    return data


def _encode_episode(recording: Recording, env_is_as_trained: bool) -> dict[str, Any]:
    result, floor_plan = recording.result, recording.floor_plan
    return {
        "length": len(recording.recorded_steps),
        "result": result and {"score": result.score, "success": result.success, "failures": result.failures},
        "floorPlan": None if floor_plan is None else _encode_floor_plan(floor_plan, env_is_as_trained),
    }


def _encode_floor_plan(floor_plan: FloorPlan, env_is_as_trained: bool) -> dict[str, Any]:
    return {
        "walls": encode_array(floor_plan.walls),
        "marks": [[float(x), float(y), color, label] for x, y, color, label in floor_plan.marks],
        "yUp": bool(floor_plan.y_up),
        "matchesTraining": bool(floor_plan.fixed) and env_is_as_trained,
    }
