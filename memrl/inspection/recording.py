"""Run an agent in its env, or on given observations, and record the reads behind each decision."""

import dataclasses
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from memrl.agent import Decision, Mode
from memrl.env import FloorPlan
from memrl.errors import InputError
from memrl.inspection.read_record import ReadRecord
from memrl.inspection.training_history import InspectedRun, TrainingHistory
from memrl.step import Step
from memrl.training.collector import Collector
from memrl.training.env_runner import Episode, Episodes
from memrl.training.evaluation import evaluation_context, make_evaluation_env
from memrl.training.frame_recorder import FrameRecorder
from memrl.utils.seeding import derive_seed

_MAX_FRAME_SIZE = (360, 360)  # pixels


@dataclass(frozen=True)
class RecordedStep:
    """A step and the agent's decision, without the env axis. An episode's final step has no decision."""

    step: Step  # batch size 1
    frame: np.ndarray | None = None  # the env's rendering
    action: np.ndarray | None = None
    values: np.ndarray | None = None
    allowed: np.ndarray | None = None
    expected_return: float | None = None
    reads: dict[str, ReadRecord] = field(default_factory=dict)

    @classmethod
    def from_decision(cls, step: Step, frame: np.ndarray | None, decision: Decision) -> Self:
        expected_return = _copy_first_env(decision.expected_return)
        return cls(
            step=step,
            frame=frame,
            action=_copy_first_env(decision.action),
            values=_copy_first_env(decision.values),
            allowed=_copy_first_env(decision.allowed),
            expected_return=None if expected_return is None else expected_return.item(),
            reads={name: ReadRecord.from_read(name, read) for name, read in decision.reads.items()},
        )


@dataclass
class Recording:
    """One recorded episode."""

    recorded_steps: list[RecordedStep]
    history: TrainingHistory  # the steps' IDs start at its `id_limit` or later
    floor_plan: FloorPlan | None = None
    result: Episode | None = None  # None if the recording stops before the episode ends


def record_episodes(run: InspectedRun, episodes: int, steps: int, seed: int) -> list[Recording]:
    """Record the first episodes of an evaluation.

    Args:
        run: The run whose agent acts.
        episodes: The maximum number of episodes.
        steps: The maximum number of steps, over all episodes.
        seed: The evaluation seed.
    """
    history = TrainingHistory(run)
    recordings: list[Recording] = []
    with (
        make_evaluation_env(run.config) as env,
        evaluation_context(run.agent, run.config, seed) as rng,
        torch.no_grad(),
    ):
        frame_recorder = FrameRecorder(env)
        runner = Episodes(frame_recorder, 1, derive_seed(seed, "eval_episodes"), first_id=history.id_limit)
        collector = Collector(run.agent, runner, rng)
        for step_index in range(steps):
            if runner.step.first[0]:
                if len(recordings) == episodes:
                    break
                recordings.append(Recording([], history, env.floor_plan(0)))
            recording = recordings[-1]
            frame = _downscale_frame(frame_recorder.current_frames[0])
            step, decision, outcome, finished = collector.collect_step(training=False, evidence=True)
            recording.recorded_steps.append(RecordedStep.from_decision(step, frame, decision))
            if finished or step_index == steps - 1:
                final_frame = _downscale_frame(frame_recorder.outcome_frames[0])
                recording.recorded_steps.append(RecordedStep(outcome, final_frame))
                recording.result = finished[0] if finished else None
    return recordings


def record_observations(run: InspectedRun, observations: ArrayLike, poses: ArrayLike | None) -> Recording:
    """Record the agent's greedy decisions on given observations, treated as the start of an episode.

    Args:
        run: The run whose agent acts.
        observations: One observation, or a sequence of them with the oldest first.
        poses: The (x, y, heading) of each observation. Required if the agent uses its pose.

    Raises:
        InputError: If an argument has the wrong shape or invalid values, or a required pose is missing.
    """
    agent = run.agent
    spec = agent.context.env.observation
    observations = _parse_sequence("observation", observations, spec.shape, spec.dtype)
    if poses is not None:
        poses = _parse_sequence("pose (x, y, heading)", poses, (3,), "float32")
        if len(poses) != len(observations):
            raise InputError(
                f"expected {len(observations)} poses, one for each observation, got {len(poses)}"
            )
    elif agent.uses_pose:
        raise InputError("this agent uses its pose, so pose=(x, y, heading) is required")

    history = TrainingHistory(run)
    recorded_steps = []
    with evaluation_context(agent, run.config) as rng, torch.no_grad():
        carry = agent.initial(1)
        for t in range(len(observations)):
            step = Step.start(observations[[t]], None if poses is None else poses[[t]])
            step = dataclasses.replace(step, first=np.array([t == 0]), id=np.array([history.id_limit + t]))
            decision = agent.act(agent.mask_step(step), carry, Mode(rng, training=False, evidence=True))
            recorded = RecordedStep.from_decision(step, None, decision)
            recorded_steps.append(dataclasses.replace(recorded, action=_select_greedy_action(recorded)))
            carry = decision.carry
    return Recording(recorded_steps, history)


def _select_greedy_action(recorded: RecordedStep) -> np.ndarray | None:
    """Return the allowed action of the highest value, or the recorded one if values do not determine it."""
    if recorded.values is None or recorded.action is None or recorded.action.ndim > 0:
        return recorded.action
    reads = recorded.reads.values()
    if any(read.selects_action and read.evidence.found.any() for read in reads):
        return recorded.action
    candidates = np.ones(len(recorded.values), bool) if recorded.allowed is None else recorded.allowed
    for read in reads:
        found = read.evidence.found
        # If the action values come from this read, an action without entries has only a default value.
        if np.array_equal(read.evidence.value, recorded.values) and len(found) == len(candidates):
            with_entries = candidates & found.any(1)
            if with_entries.any():
                candidates = with_entries
    return np.array(np.where(candidates, recorded.values, -np.inf).argmax())


def _parse_sequence(name: str, value: ArrayLike, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Convert one array of `shape`, or a sequence of them, to shape [T, *shape]."""
    requirement = f"{name} must be {dtype} {list(shape)}"
    try:
        array = np.asarray(value, np.float64)
    except TypeError, ValueError:
        raise InputError(f"{requirement}, got a non-numeric or ragged {type(value).__name__}") from None
    if shape not in (array.shape, array.shape[1:]) or not array.size:
        raise InputError(f"{requirement}, got shape {list(array.shape)}; `run.inspect()` gives examples")
    if not np.isfinite(array).all():
        raise InputError(f"{requirement} with finite values, got NaN or infinity")
    if dtype == "uint8":
        invalid_values = array[array != array.round().clip(0, 255)]
        if invalid_values.size:
            raise InputError(f"{requirement} with integers from 0 to 255, got {invalid_values[0]:g}")
    return array.astype(dtype).reshape(-1, *shape)


def _copy_first_env(batch: np.ndarray | None) -> np.ndarray | None:
    return None if batch is None else np.array(batch[0])


def _downscale_frame(frame: np.ndarray | None) -> np.ndarray | None:
    if frame is None:
        return None
    image = Image.fromarray(frame)
    image.thumbnail(_MAX_FRAME_SIZE, Image.Resampling.BOX)
    return np.asarray(image)
