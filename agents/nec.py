"""Neural Episodic Control (Pritzel et al. 2017). The defaults follow the paper; the `nec` presets do not."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from memrl.agent import Context, Decision, Mode
from memrl.buffers.replay_buffer import Replay
from memrl.errors import InputError
from memrl.exploration.trajectory_following import TrajectoryFollower, TrajectoryFollowingSettings
from memrl.learners.episodic_control import EpisodicAgent, EpisodicSettings
from memrl.learners.representation import ReturnRegression, TemporalContrast
from memrl.memory.episodic.key_encoder import KeyEncoder
from memrl.memory.episodic.refresh_schedule import RefreshSchedule
from memrl.memory.episodic.value_iteration import plan
from memrl.memory.working.embedding_average import Trace
from memrl.networks.encoder_factory import EncoderConfig, encoder_setting, make_encoder, precision_setting
from memrl.networks.encoders import Precision
from memrl.settings import structural_setting
from memrl.step import Step


@dataclass
class NECSettings(EpisodicSettings, TrajectoryFollowingSettings):
    """Settings of `nec` and `nec_paper`."""

    encoder: str | EncoderConfig = encoder_setting(
        "dqn",
        "Key encoder: a network (dqn, small, tiny or efficient), fixed (a random projection), "
        "or centred (an egocentric view)",
        allow_fixed=True,
        allow_centred=True,
    )
    precision: Precision = precision_setting()
    unit_keys: bool = structural_setting(False, "L2-normalize the embeddings")
    history: int = structural_setting(
        0, "Number of earlier embeddings whose weighted average is appended to the key", low=0, high=1024
    )
    history_decay: float = structural_setting(0.85, "Per-step decay of the history weights", low=0, high=1)
    key_loss: Literal["return", "temporal", "none"] = structural_setting(
        "return", "Encoder loss: return (regression), temporal (contrastive, at each refresh) or none"
    )
    learning_rate: float = structural_setting(
        7.9e-6, "Learning rate: RMSProp for key_loss=return, Adam for key_loss=temporal", low=0
    )
    batch: int = structural_setting(32, "Batch size of the encoder loss", low=1)
    update_every: int = structural_setting(4, "Env steps between updates with key_loss=return", low=1)
    learn_from: int = structural_setting(
        50_000, "Env step at which updates with key_loss=return start", low=0
    )
    round_every: int = structural_setting(
        0, "Minimum env steps between refreshes (fit the encoder, re-key, plan); 0 disables them", low=0
    )
    round_growth: float = structural_setting(
        0.25, "Minimum interval between refreshes, as a fraction of the steps in the replay buffer", low=0
    )
    temporal_updates: int = structural_setting(200, "Temporal contrast updates per refresh", low=1)
    temporal_reach: int = structural_setting(
        4, "Maximum steps between the observations of a positive pair in temporal contrast", low=1
    )
    temperature: float = structural_setting(0.1, "InfoNCE temperature of temporal contrast", low=1e-6)
    plan_sweeps: int = structural_setting(0, "Value iteration sweeps over the memory per refresh", low=0)
    distance_cost: float = structural_setting(
        0.0, "Planning cost per unit of key distance, in mean absolute rewards; a negative cost explores"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder in ("fixed", "centred") and self.key_loss != "none":
            raise InputError(
                f"agent.encoder={self.encoder} has nothing to train with agent.key_loss={self.key_loss}; "
                "set agent.key_loss=none"
            )
        is_random_until_refresh = self.epsilon_start == 1 and 0 < self.round_every <= self.epsilon_from
        if self.encoder == "centred" and not is_random_until_refresh:
            raise InputError(
                "agent.encoder=centred is fitted on random actions: it requires agent.epsilon_start=1 and "
                f"agent.round_every in [1, agent.epsilon_from={self.epsilon_from}], got {self.epsilon_start} "
                f"and {self.round_every}; change those, or set agent.encoder=fixed"
            )
        if not self.round_every and (self.plan_sweeps or self.key_loss == "temporal"):
            raise InputError(
                f"agent.round_every must be >= 1 with agent.plan_sweeps={self.plan_sweeps} and "
                f"agent.key_loss={self.key_loss}, got 0: planning and temporal contrast run at each refresh"
            )
        if self.history and (self.revisit != "append" or self.exact_match):
            raise InputError(
                f"with agent.history={self.history}, equal observations are not equal states; "
                "set agent.revisit=append and agent.exact_match=false"
            )


class NEC(EpisodicAgent):
    """Neural Episodic Control, with presets tuned for each env family. Needs discrete actions.

    Attributes:
        regression: Trains the encoder on returns, with `key_loss=return`.
        contrast: Trains the encoder by temporal contrast, with `key_loss=temporal`.
        refresh_schedule: Schedules encoder fitting, re-keying and planning, with `round_every > 0`.
        retracing: Follows the best stored trajectories, with `routes > 0`.
    """

    Settings = NECSettings
    settings: NECSettings

    def __init__(self, settings: NECSettings, context: Context) -> None:
        key_encoder = _build_key_encoder(settings, context)
        super().__init__(settings, context, key_encoder)
        self.regression: ReturnRegression | None = None
        self.contrast: TemporalContrast | None = None
        self.refresh_schedule: RefreshSchedule | None = None
        self.trace_is_stale = False
        self.retracing: TrajectoryFollower | None = None
        if settings.key_loss == "return":
            self.regression = ReturnRegression(
                key_encoder, self.memory, settings.learning_rate, settings.batch
            )
        if settings.key_loss == "temporal":
            self.contrast = TemporalContrast(
                key_encoder,
                settings.learning_rate,
                settings.batch,
                settings.temporal_reach,
                settings.temperature,
            )
        if settings.round_every:
            self.refresh_schedule = RefreshSchedule(
                self.memory, self.replay, context.env_count, settings.round_every, settings.round_growth
            )
        if settings.routes:
            self.retracing = TrajectoryFollower(settings, context.env_count, context.env.action_count)

    def initial(self, count: int) -> Any:
        carry = super().initial(count)
        if self.retracing:
            carry["trajectory"] = self.retracing.init_state(count)
        return carry

    def act(self, step: Step, carry: Any, mode: Mode) -> Decision:
        if mode.training and self.trace_is_stale:
            carry = carry | {"trace": self.key_encoder.reencode_state(carry["trace"])}
            self.trace_is_stale = False
        if not self.retracing:
            return super().act(step, carry, mode)
        repeat_state, trajectory_state = self.retracing.force_stored_actions(
            step, carry["trajectory"], carry["action_repeat"], mode
        )
        decision = super().act(step, carry | {"action_repeat": repeat_state}, mode)
        reads = decision.reads
        if mode.evidence:
            reads = reads | {"route": self.retracing.build_read(trajectory_state)}
        return replace(decision, carry=decision.carry | {"trajectory": trajectory_state}, reads=reads)

    def observe(self, step: Step, decision: Decision, outcome: Step) -> None:
        super().observe(step, decision, outcome)
        if self.retracing:
            self.retracing.add_step(step, decision.action, outcome)

    def on_returns_written(self, ids: np.ndarray, returns: np.ndarray) -> None:
        if self.regression:
            self.regression.store_returns(ids, returns)

    def learn(self) -> dict[str, float]:
        metrics = {}
        if self.regression:
            for _ in range(self.due(self.settings.update_every, self.settings.learn_from)):
                loss = self.regression.update(self.rng)
                if loss is not None:
                    metrics["loss/return"] = loss
        if self.refresh_schedule:
            self.refresh_schedule.evict_expired_entries()
            if self.refresh_schedule.is_due(self.steps):
                self.refresh_schedule.schedule_next_refresh(self.steps)
                metrics |= self._refresh_memory()
        return metrics

    def _refresh_memory(self) -> dict[str, float]:
        """Fit the encoder, recompute every stored key, and run value iteration."""
        settings = self.settings
        metrics = {}
        if self.contrast:
            metrics["loss/temporal"] = self.contrast.fit(self.rng, settings.temporal_updates)
        metrics |= self.key_encoder.encoder.fit_to_replay(self.replay, self.rng)
        key_lookup = self.key_encoder.build_key_lookup()
        self.memory.rekey(key_lookup)
        self.trace_is_stale = True
        if settings.plan_sweeps:
            metrics["memory/plan_residual"] = plan(
                self.memory, key_lookup, settings.discount, settings.plan_sweeps, settings.distance_cost
            )
        return metrics


class PaperNEC(NEC):
    """Neural Episodic Control as published. Needs discrete actions."""


def _build_key_encoder(settings: NECSettings, context: Context) -> KeyEncoder:
    encoder, embedding_size = make_encoder(
        settings.encoder, settings.key_size, context.env, precision=settings.precision
    )
    if settings.key_loss == "none":
        encoder.requires_grad_(False)
    elif not any(parameter.requires_grad for parameter in encoder.parameters()):
        raise InputError(
            f"{type(encoder).__name__} has nothing to train with agent.key_loss={settings.key_loss}; "
            "set agent.key_loss=none"
        )
    trace = Trace(embedding_size, settings.history, settings.history_decay) if settings.history else None
    replay = Replay(context.env, settings.replay)
    return KeyEncoder(encoder, embedding_size, replay, context.device, settings.unit_keys, trace)
