"""The training loop, which is the same for every agent."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import torch

from memrl.agent import Agent
from memrl.checkpoint import storage
from memrl.checkpoint.serialization import mark_optional_members, serialize_state
from memrl.configuration.run_config import Config
from memrl.env import Env
from memrl.errors import InputError
from memrl.memory.base import Store
from memrl.training.collector import Collector
from memrl.training.env_runner import Episodes
from memrl.training.evaluation import Evaluation, evaluate_agent
from memrl.training.factory import isolate_torch_state, make_agent
from memrl.training.logger import RunLogger
from memrl.training.memory_estimate import estimate_memory, open_env_and_measure_rss
from memrl.training.pose_buffer import PoseBuffer, make_pose_buffer
from memrl.training.progress import ProgressBar, log_to_stderr
from memrl.training.run_directory import lock_run_directory
from memrl.utils.files import atomic_write_text, path_exists_strict
from memrl.utils.seeding import derive_seed, seed_cuda
from memrl.utils.signals import Stopped, defer_signals
from memrl.utils.torch_utils import check_weights

logger = logging.getLogger("memrl")

_PROGRESS_INTERVAL_SECONDS = 0.25
# A slower save lengthens the next interval in proportion. This is 3% of the default `checkpoint_seconds`.
_SAVE_BUDGET_SECONDS = 3.6


def run_training(
    config: Config, run_directory: Path, resume: bool, quiet: bool
) -> tuple[Agent, PoseBuffer | None]:
    """Train to `config.run.steps`, save a checkpoint, and evaluate.

    Args:
        config: The resolved settings.
        run_directory: The directory of the logs and checkpoints.
        resume: Continue the run in `run_directory`. Otherwise that must be unused.
        quiet: Print no progress.

    Raises:
        Stopped: SIGINT or SIGTERM arrived. The run is saved.
        FloatingPointError: A metric or a weight is not finite.
    """
    # Freeing a block this large raises glibc's mmap threshold, which avoids page faults in every batch.
    np.empty(30 * 2**20, np.uint8)
    with ExitStack() as stack:
        stack.enter_context(isolate_torch_state(config, derive_seed(config.run.seed, "agent")))
        env, env_bytes = stack.enter_context(open_env_and_measure_rss(config))
        # Everything that can reject the settings runs before the directory is created.
        trainer = _Trainer(config, run_directory, env)
        memory_message = estimate_memory(config, trainer.agent, env_bytes).check_fits(config.run.steps)
        stack.enter_context(lock_run_directory(run_directory, resume))
        trainer.open_run(stack, quiet)
        logger.info(memory_message)
        with _translate_divergence_errors(trainer.agent, run_directory), trainer.save_on_env_failure():
            trainer.train()
        env.close()
        trainer.run_final_evaluation()
        return trainer.agent, trainer.poses


@contextmanager
def _translate_divergence_errors(agent: Agent, run_directory: Path) -> Iterator[None]:
    try:
        try:
            yield
        except ValueError, RuntimeError:
            check_weights(agent)  # non-finite weights may first appear as an invalid action or key
            raise
    except FloatingPointError as error:
        last_checkpoint = storage.describe_last_checkpoint(run_directory)
        raise FloatingPointError(
            f"training diverged at step {agent.steps:,}: {error}; {last_checkpoint}"
        ) from error


class _Trainer:
    def __init__(self, config: Config, run_directory: Path, env: Env) -> None:
        self.config = config
        self.settings = config.run
        self.run_directory = run_directory
        self.agent = make_agent(config, env.spec)
        episodes = Episodes(env, config.env.count, derive_seed(config.run.seed, "episodes"))
        action_rng = np.random.default_rng(derive_seed(config.run.seed, "actions"))
        self.collector = Collector(self.agent, episodes, action_rng)
        self.poses = make_pose_buffer(self.agent)
        self.checkpoint_parts = {
            "agent": self.agent,
            "collector": self.collector,
            "poses": self.poses,
            "torch": torch.default_generator,
        }
        # Also fails at start-up, and not after hours, on a member that cannot be saved.
        self.initial_tree = serialize_state(self.checkpoint_parts)[0]
        self.seconds = 0.0  # of training, without start-up, evaluation and saving
        self.evaluation: Evaluation | None = None  # of the agent at its current step

    def open_run(self, stack: ExitStack, quiet: bool) -> None:
        """Restore the latest valid checkpoint, if there is one, and open the logs."""
        checkpoint = storage.load_latest_checkpoint(self.run_directory)
        logger_state = None
        if checkpoint:
            self._restore_checkpoint(checkpoint)
            logger_state = checkpoint.restore("logs", None)
        elif path_exists_strict(self.run_directory / "summary.json"):
            raise InputError(
                f"{self.run_directory} has results and no checkpoint; starting again would erase them"
            )
        self.received_signals = stack.enter_context(defer_signals())
        steps = self.agent.steps
        with storage.translate_write_errors(self.run_directory):
            atomic_write_text(self.run_directory / "config.yaml", self.config.to_yaml())
            if checkpoint:
                storage.quarantine_corrupt_checkpoints(self.run_directory, checkpoint)
            run_logger = RunLogger(
                self.run_directory, steps, self.agent.context.env.has_success, logger_state
            )
            self.run_logger = stack.enter_context(closing(run_logger))
        if checkpoint:  # the summary may be of another step
            self.evaluation = run_logger.read_final_evaluation(steps)
            run_logger.write_summary(steps, self.seconds, self.evaluation)
        stack.enter_context(log_to_stderr(quiet))
        self.progress_bar = stack.enter_context(closing(ProgressBar(steps, self.settings.steps, quiet)))
        logger.info(
            f"Training {self.config.agent_name} on {self.config.env_name} from step {steps:,} "
            f"on {self.agent.context.device}, into {self.run_directory}"
        )

    def train(self) -> None:
        agent, settings = self.agent, self.settings
        last_progress_seconds = self.seconds
        last_log_seconds, last_log_steps = self.seconds, agent.steps
        next_save_seconds = self.seconds + settings.checkpoint_seconds
        self._evaluate_if_due()  # a signal may have interrupted the previous one
        while agent.steps < settings.steps and not self.received_signals:
            self._train_step()
            is_finished = agent.steps >= settings.steps
            if agent.due(settings.log_every) or is_finished:
                speed = (agent.steps - last_log_steps) / (self.seconds - last_log_seconds)
                metrics = {"steps_per_second": speed} | self._collect_store_metrics()
                self.run_logger.log_metrics(agent.steps, self.seconds, metrics)
                last_log_seconds, last_log_steps = self.seconds, agent.steps
            if self.seconds - last_progress_seconds >= _PROGRESS_INTERVAL_SECONDS or is_finished:
                self.progress_bar.update(agent.steps, self.run_logger.compute_running_means())
                last_progress_seconds = self.seconds
            self._evaluate_if_due()
            if agent.steps == self.config.env.count:  # fail early on an object made in the first step
                mark_optional_members(serialize_state(self.checkpoint_parts)[0], self.initial_tree)
            if self.seconds >= next_save_seconds:
                save_start = time.perf_counter()
                self._save_checkpoint()
                interval_scale = max((time.perf_counter() - save_start) / _SAVE_BUDGET_SECONDS, 1)
                next_save_seconds = self.seconds + interval_scale * settings.checkpoint_seconds
        self.progress_bar.close()
        self._save_checkpoint()
        if self.received_signals:
            raise self._make_stopped_error()

    @contextmanager
    def save_on_env_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if self.collector.episodes.step_failed and self.agent.steps:
                self._save_checkpoint()
                logger.info(f"The env failed. The run is saved at step {self.agent.steps:,}")
            raise

    def run_final_evaluation(self) -> None:
        episodes = self.settings.eval_episodes
        if episodes and not (self.evaluation and self.evaluation.episodes == episodes):
            logger.info(f"Evaluating on {episodes} episodes")
            if not self._run_evaluation():
                raise self._make_stopped_error()
            self.run_logger.write_summary(self.agent.steps, self.seconds, self.evaluation)

    def _train_step(self) -> None:
        start_time = time.perf_counter()
        step, _, outcome, ended_episodes = self.collector.collect_step(training=True)
        role = self.agent.role  # `learn` may change it
        self.run_logger.accumulate_metrics(self.agent.learn())
        if self.poses:
            self.poses.write(step)
            self.poses.write(outcome)
        self.seconds += time.perf_counter() - start_time

        self.evaluation = None
        self.run_logger.failure_count += int(outcome.failure.sum())
        for episode in ended_episodes:
            self.run_logger.log_episode(self.agent.steps, self.seconds, episode, role)

    def _evaluate_if_due(self) -> None:
        interval, steps = self.settings.eval_every, self.agent.steps
        is_due = interval and self.agent.due(interval) and self.run_logger.last_evaluation_step < steps
        if is_due and (evaluation := self._run_evaluation()):
            self.run_logger.log_evaluation(steps, self.seconds, evaluation)
            logger.info(f"Evaluation at step {steps:,}, {evaluation}")

    def _run_evaluation(self) -> Evaluation | None:
        """Return None if a signal interrupted it."""
        episodes, seed = self.settings.eval_episodes, self.settings.seed
        try:
            self.evaluation = evaluate_agent(
                self.agent, self.config, episodes, seed, lambda: bool(self.received_signals)
            )
        except KeyboardInterrupt:
            return None
        except Exception:
            self._save_checkpoint()  # training is between two steps, so its state is consistent
            raise
        return self.evaluation

    def _collect_store_metrics(self) -> dict[str, float]:
        stores = self.agent.find_members(Store).items()  # type: ignore[type-abstract]
        return {f"{name}/{key}": value for name, store in stores for key, value in store.metrics().items()}

    def _make_stopped_error(self) -> Stopped:
        needs_trust = bool(self.config.find_user_code())
        return Stopped(self.run_directory, self.agent.steps, self.received_signals[0], needs_trust)

    def _restore_checkpoint(self, checkpoint: storage.Checkpoint) -> None:
        if checkpoint.steps >= self.settings.steps + self.config.env.count:
            raise InputError(
                f"steps={self.settings.steps} is the new total, and the run has {checkpoint.steps}"
            )
        context = self.agent.context
        checkpoint.check_env(context.env)
        for name, part in self.checkpoint_parts.items():
            checkpoint.restore(name, part, context.device)
        # CUDA's generator is not saved, so reseed it to avoid repeating its draws.
        seed_cuda(context.device, torch.initial_seed() + checkpoint.steps)
        self.seconds = checkpoint.restore("seconds", None)

    def _save_checkpoint(self) -> None:
        check_weights(self.agent)
        with storage.translate_write_errors(self.run_directory):
            self.run_logger.flush_to_disk()
            parts = self.checkpoint_parts | {
                "seconds": self.seconds,
                "env": self.agent.context.env.get_shapes(),
                "logs": self.run_logger.state_dict(),
            }
            storage.save_checkpoint(self.run_directory, self.agent.steps, parts, self.initial_tree)
        self.run_logger.write_summary(self.agent.steps, self.seconds, self.evaluation)
