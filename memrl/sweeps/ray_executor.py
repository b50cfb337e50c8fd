"""Runs trials as tasks on a Ray cluster whose nodes all mount the sweep directory."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayError, WorkerCrashedError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from memrl.errors import InputError
from memrl.sweeps.code_upload import collect_source_files
from memrl.sweeps.executor import LogFunction
from memrl.sweeps.job import Job, probe_node, supervise_job
from memrl.sweeps.resources import ResourceLimits, ResourceRequest, estimate_resources
from memrl.sweeps.trials import Trial, annotate_errors

_MAX_RETRIES = 3
_PROBE_TIMEOUT_SECONDS = 120

RayResources = dict[str, float]  # amounts by Ray's resource names: "CPU", "GPU" and "memory"


@dataclass
class _Task:
    job: Job
    resources: RayResources
    object_ref: Any = None
    retry_count: int = 0


class RayExecutor:
    """An `Executor` that submits one Ray task per run, and retries a run whose worker or node dies.

    Ray must already be connected.

    Args:
        limits: The user's resource limits.
        log: Receives progress messages.
    """

    def __init__(self, limits: ResourceLimits, log: LogFunction) -> None:
        for name, amount in (("cpus", limits.cpus), ("gpus", limits.gpus)):
            if amount and amount > 1 and not amount.is_integer():
                raise InputError(f"on Ray, {name} must be an integer if it is > 1, got {amount}")
        self._limits = limits
        self._log = log
        self._nodes = [node for node in ray.nodes() if node["Alive"]]
        self._tasks: dict[Path, _Task] = {}
        self._resources: dict[str, RayResources] = {}  # by variant
        self._remote_supervise_job = ray.remote(supervise_job)

    def prepare_trials(self, trials: Sequence[Trial]) -> None:
        requests = estimate_resources(trials, device="auto")
        for trial in trials:
            device = trial.config.run.device.lower()
            with annotate_errors(trial.swept_overrides):
                self._resources[trial.variant] = self._resolve_resources(requests[trial.variant], device)
        user_code = {name for trial in trials for name in trial.config.find_user_code().values()}
        self._import_paths, self._source_files = collect_source_files(user_code)

    def check_workers(self, sweep_directory: Path) -> None:
        """Check that every eligible node mounts `sweep_directory` and has this version of memrl."""
        nodes = {
            node["NodeID"]: node
            for resources in self._resources.values()
            for node in self._find_eligible_nodes(resources)
        }
        local_version = version("memrl")
        remote_probe_node = ray.remote(probe_node)
        with tempfile.NamedTemporaryFile(dir=sweep_directory, prefix=".probe-") as probe_file:
            object_refs = {}
            for node_id in nodes:
                affinity = NodeAffinitySchedulingStrategy(node_id, soft=False)
                probe = remote_probe_node.options(num_cpus=0, scheduling_strategy=affinity)
                object_refs[node_id] = probe.remote(Path(probe_file.name).absolute())
            for node_id, object_ref in object_refs.items():
                node_name = f"the node at {nodes[node_id]['NodeManagerAddress']}"
                try:
                    is_mounted, node_version = ray.get(object_ref, timeout=_PROBE_TIMEOUT_SECONDS)
                except RayError as error:
                    raise InputError(f"{node_name} cannot run memrl: {_summarize_error(error)}") from error
                if not is_mounted:
                    raise InputError(
                        f"{node_name} cannot access {sweep_directory.absolute()}; put out= on shared storage"
                    )
                if node_version != local_version:
                    raise InputError(f"{node_name} has memrl {node_version}; expected {local_version}")

    def try_start(self, run_directory: Path, trial: Trial) -> bool:
        if self._limits.jobs and len(self._tasks) >= self._limits.jobs:
            return False
        job = Job(
            run_directory=run_directory.absolute(),
            config_yaml=trial.config.to_yaml(),
            threads=trial.config.run.threads,
            working_directory=Path.cwd(),
            import_paths=self._import_paths,
            source_files=self._source_files,
        )
        task = _Task(job, self._resources[trial.variant])
        self._log(f"Submitting {run_directory.name} to Ray with {_format_resources(task.resources)}")
        self._submit_task(task)
        self._tasks[run_directory] = task
        return True

    def poll_completed_runs(self) -> dict[Path, str | None]:
        if not self._tasks:
            return {}
        directories = {task.object_ref: run_directory for run_directory, task in self._tasks.items()}
        ready_refs, _ = ray.wait(list(directories), num_returns=len(directories), timeout=0)
        completed = {}
        for object_ref in ready_refs:
            run_directory = directories[object_ref]
            task = self._tasks[run_directory]
            try:
                error_message, is_retryable = ray.get(object_ref)
            except RayError as error:
                error_message = _summarize_error(error)
                is_retryable = isinstance(error, WorkerCrashedError | NodeDiedError | OutOfMemoryError)
            if is_retryable and task.retry_count < _MAX_RETRIES:
                task.retry_count += 1
                retry = f"retry {task.retry_count} of {_MAX_RETRIES}"
                self._log(f"{run_directory.name} lost its worker; resuming it ({retry})")
                self._submit_task(task)
            else:
                completed[run_directory] = error_message
                del self._tasks[run_directory]
        return completed

    def close(self) -> None:
        for task in self._tasks.values():
            ray.cancel(task.object_ref)
        for task in self._tasks.values():
            ray.wait([task.object_ref])

    def _resolve_resources(self, request: ResourceRequest, device: str) -> RayResources:
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f"device must be auto, cpu or cuda, since Ray assigns the GPU; got {device}")
        gpus = self._limits.gpus
        if gpus is None:
            uses_gpu = device == "cuda" or (device == "auto" and self._find_max_amount("GPU", {}) > 0)
            gpus = 1.0 if uses_gpu else 0.0
        if device == "cuda" and not gpus:
            raise InputError("device=cuda needs gpus > 0, got 0")
        cpus = self._limits.cpus or request.count_cores(int(self._find_max_amount("CPU", {"GPU": gpus})))
        resources = {"GPU": gpus, "CPU": cpus}
        if not self._find_eligible_nodes(resources):
            node_sizes = sorted({_format_resources(node["Resources"]) for node in self._nodes})
            raise InputError(
                f"each run requests {_format_resources(resources)}, and no node has that "
                f"({'; '.join(node_sizes)}); change cpus=, gpus=, threads= or device="
            )
        # `memory_bytes` is only an estimate, so a run that exceeds every node reserves the largest one.
        return resources | {"memory": min(request.memory_bytes, self._find_max_amount("memory", resources))}

    def _find_eligible_nodes(self, resources: RayResources) -> list[dict[str, Any]]:
        return [
            node
            for node in self._nodes
            if all(node["Resources"].get(name, 0) >= amount for name, amount in resources.items())
        ]

    def _find_max_amount(self, name: str, required: RayResources) -> float:
        """Return the largest amount of resource `name` on any node that has the `required` resources."""
        return max(
            (node["Resources"].get(name, 0) for node in self._find_eligible_nodes(required)), default=0
        )

    def _submit_task(self, task: _Task) -> None:
        task.object_ref = self._remote_supervise_job.options(
            name=task.job.run_directory.name,
            num_cpus=task.resources["CPU"],
            num_gpus=task.resources["GPU"],
            memory=int(task.resources["memory"]),
            max_retries=0,  # `poll_completed_runs` retries, also when only the training subprocess was killed
        ).remote(task.job)


def _format_resources(resources: RayResources) -> str:
    return f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs"


def _summarize_error(error: Exception) -> str:
    """Return the last line of the message, which for Ray includes the remote traceback."""
    return (str(error).strip() or type(error).__name__).splitlines()[-1]
