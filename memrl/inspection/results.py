"""The results of `Run.explain` and `Run.inspect`."""

import dataclasses
import html
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from memrl.errors import InputError
from memrl.inspection.html_report import GENERATOR_TAG, render_report
from memrl.inspection.read_record import Evidence
from memrl.inspection.recording import Recording
from memrl.inspection.training_history import InspectedRun
from memrl.settings import parse_settings, setting
from memrl.utils.files import atomic_write, expand_user

_DEFAULT_MEGABYTES = 24.0
_NOTEBOOK_MEGABYTES = 6.0
_HEADER_BYTES = 1024  # a report has `GENERATOR_TAG` within this prefix


@dataclass
class InspectSettings:
    episodes: int = setting(3, "Number of episodes to record", low=1)
    steps: int = setting(1000, "Maximum number of steps, over all episodes", low=1, high=20_000)
    seed: int | None = setting(None, "Seed of the episodes; null uses the run's seed", low=0)
    megabytes: float = setting(
        _DEFAULT_MEGABYTES, "Page size in MB up to which frames of training steps are added", low=0, high=400
    )


@dataclass(frozen=True, eq=False)
class Explanation:
    """The agent's decision at one step, and the memory reads behind it.

    In a notebook it displays as the inspector page.

    Attributes:
        observation: The step's observation.
        pose: The step's (x, y, heading), or None.
        action: The action taken in a recorded episode, or the greedy action from `Run.explain`.
        values: The value or probability of each action, shape [action], or None.
        allowed: The mask of actions that a shield allowed, shape [action], or None without a shield.
        expected_return: The state value, from an agent for which it is not the maximum of `values`.
        memories: The `Evidence` of each read, by its name in `Decision.reads`.
    """

    observation: np.ndarray
    pose: np.ndarray | None
    action: Any
    values: np.ndarray | None
    allowed: np.ndarray | None
    expected_return: float | None
    memories: dict[str, Evidence]
    _run: InspectedRun = field(repr=False)
    _recording: Recording = field(repr=False)
    _step_index: int = field(repr=False)

    @classmethod
    def from_recording(cls, run: InspectedRun, recording: Recording, step_index: int) -> Self:
        recorded = recording.recorded_steps[step_index]
        assert recorded.action is not None
        return cls(
            observation=recorded.step.observation[0],
            pose=None if recorded.step.pose is None else recorded.step.pose[0],
            action=recorded.action if recorded.action.ndim else recorded.action.item(),
            values=recorded.values,
            allowed=recorded.allowed,
            expected_return=recorded.expected_return,
            memories={name: read.evidence for name, read in recorded.reads.items()},
            _run=run,
            _recording=recording,
            _step_index=step_index,
        )

    def records(self) -> list[dict[str, Any]]:
        """List the retrieved items, in a form that `pandas.DataFrame` accepts.

        Returns:
            One dict for each item, by descending weight within each row. The keys are `memory`, `row`,
            `entry`, `weight`, `distance`, `value`, `source`, `origin` ("training" or "episode"), `age`,
            `observation` and `pose`. A value is None where it is unknown.
        """
        records = []
        for name, evidence in self.memories.items():
            for row, found in enumerate(evidence.found):
                items = np.flatnonzero(found)
                if evidence.weights is not None:
                    items = items[np.argsort(-evidence.weights[row, items], kind="stable")]
                for item in items.tolist():
                    fields = _get_item_fields(evidence, row, item)
                    source_fields = self._get_source_fields(fields["source"])
                    records.append({"memory": name, "row": row, **fields, **source_fields})
        return records

    def _get_source_fields(self, source: int | None) -> dict[str, Any]:
        fields: dict[str, Any] = dict.fromkeys(("origin", "age", "observation", "pose"))
        if source is None:
            return fields
        history = self._recording.history
        recorded_steps = self._recording.recorded_steps
        ids = np.array([source])
        source_index = int(source - recorded_steps[0].step.id[0])
        if history.is_training_step(ids)[0]:
            pose = history.get_poses(ids)[0]
            fields["origin"] = "training"
            fields["age"] = int(history.get_ages(ids)[0])
            fields["observation"] = history.get_observations(ids)[0] if history.is_stored(ids)[0] else None
            fields["pose"] = None if np.isnan(pose).any() else pose
        elif 0 <= source_index <= self._step_index:
            step = recorded_steps[source_index].step
            fields["origin"] = "episode"
            fields["age"] = self._step_index - source_index
            fields["observation"] = step.observation[0]
            fields["pose"] = None if step.pose is None else step.pose[0]
        return fields

    def __repr__(self) -> str:
        item_counts = {name: int(evidence.found.sum()) for name, evidence in self.memories.items()}
        with np.printoptions(precision=4):
            return f"Explanation(action={self.action}, values={self.values}, retrieved={item_counts})"

    def _repr_html_(self) -> str:
        steps_so_far = self._recording.recorded_steps[: self._step_index + 1]
        prefix = dataclasses.replace(self._recording, recorded_steps=steps_so_far, result=None)
        report = render_report(self._run, [prefix], _NOTEBOOK_MEGABYTES, initial_step=self._step_index)
        return _wrap_in_iframe(report)


class Inspection:
    """Recorded episodes, with the memory reads behind each decision.

    In a notebook it displays as the inspector page.

    Attributes:
        episodes: For each episode, the `Explanation` of each step.
        finished: For each episode, whether it ended within the step limit.
    """

    def __init__(self, run: InspectedRun, recordings: Sequence[Recording]) -> None:
        self._run = run
        self._recordings = recordings
        # The final step of a recording has no decision to explain.
        self.episodes = [
            [
                Explanation.from_recording(run, recording, index)
                for index in range(len(recording.recorded_steps) - 1)
            ]
            for recording in recordings
        ]
        self.finished = [recording.result is not None for recording in recordings]

    def save(self, file: str | os.PathLike[str], megabytes: float = _DEFAULT_MEGABYTES) -> Path:
        """Write the inspector page, a self-contained HTML file.

        Args:
            file: The output path, ending in .html. It may replace an inspector page, but no other file.
            megabytes: The page size up to which frames of training steps are added. The arrays and the
                recorded frames are always included, so the page can be larger.

        Returns:
            The path of the page.

        Raises:
            InputError: If `file` or `megabytes` is invalid, or the file cannot be written.
        """
        path = parse_report_path(file)
        settings = parse_settings(InspectSettings, {"megabytes": megabytes})
        report = render_report(self._run, self._recordings, settings.megabytes)
        try:
            with atomic_write(path) as output:
                output.write(report.encode())
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error
        return path

    def __repr__(self) -> str:
        return f"Inspection(episodes of {[len(episode) for episode in self.episodes]} steps)"

    def _repr_html_(self) -> str:
        return _wrap_in_iframe(render_report(self._run, self._recordings, _NOTEBOOK_MEGABYTES))


def parse_report_path(file: str | os.PathLike[str]) -> Path:
    """Return the expanded path, if writing a report there would overwrite nothing but an earlier report.

    Raises:
        InputError: If the name does not end in .html, or another file exists at the path.
    """
    path = expand_user(file)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the output file name must end in .html, got {os.fspath(file)!r}")
    try:
        with path.open("rb") as existing_file:
            header = existing_file.read(_HEADER_BYTES)
    except FileNotFoundError:
        return path
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    if GENERATOR_TAG not in header:
        raise InputError(f"{path} exists and is not an inspector page; choose another name")
    return path


def _get_item_fields(evidence: Evidence, row: int, item: int) -> dict[str, Any]:
    arrays = {
        "entry": evidence.entries,
        "weight": evidence.weights,
        "distance": evidence.distances,
        "value": evidence.values,
        "source": evidence.sources,
    }
    return {key: None if array is None else array[row, item].item() for key, array in arrays.items()}


def _wrap_in_iframe(document: str) -> str:
    style = "width:100%;height:900px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(document)}"></iframe>'
