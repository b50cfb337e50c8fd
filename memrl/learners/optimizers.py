"""Optimizers for the gradient-based learners."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from memrl.agent import AgentSettings
from memrl.settings import setting, structural_setting
from memrl.utils.part import Part

_FINAL_LR_SCALE = 0.05
_UNBIASED_ADAM_STEP = 1e9  # a step count at which Adam's bias correction is exactly 1


@dataclass
class OptimizerSettings(AgentSettings):
    """The settings of `ClippedAdam`."""

    learning_rate: float = structural_setting(1e-3, "Adam learning rate", low=0)
    anneal_until: int = setting(
        0,
        "Step at which the learning rate has decayed linearly to 5% of its initial value; 0 for no decay",
        low=0,
        resumable=True,
    )
    adam_epsilon: float = structural_setting(1e-5, "Adam ε, added to the denominator", low=1e-12)
    max_gradient: float = structural_setting(0.5, "Maximum gradient norm; larger ones are clipped", low=1e-6)

    def get_lr_scale(self, steps: int) -> float:
        """Return the multiplier of `learning_rate` after `steps` transitions."""
        if not self.anneal_until:
            return 1.0
        return float(np.interp(steps, [0, self.anneal_until], [1, _FINAL_LR_SCALE]))


class ClippedAdam(Part):
    """Adam with gradient norm clipping and linear learning rate decay."""

    def __init__(self, parameters: Iterable[nn.Parameter], settings: OptimizerSettings) -> None:
        self.settings = settings
        self.adam = torch.optim.Adam(
            parameters, settings.learning_rate, eps=settings.adam_epsilon, fused=True
        )

    def minimize(self, loss: Tensor, steps: int) -> Tensor:
        """Take one gradient step.

        Args:
            loss: The scalar to minimize.
            steps: Transitions so far, which determines the learning rate.

        Returns:
            The gradient norm before clipping.
        """
        settings = self.settings
        (group,) = self.adam.param_groups
        group["lr"] = settings.learning_rate * settings.get_lr_scale(steps)
        self.adam.zero_grad()
        loss.backward()
        gradients = [parameter.grad for parameter in group["params"] if parameter.grad is not None]
        gradient_norm = nn.utils.get_total_norm(gradients, foreach=True)
        if gradient_norm > settings.max_gradient:
            nn.utils.clip_grads_with_norm_(
                group["params"], settings.max_gradient, gradient_norm, foreach=True
            )
        self.adam.step()
        return gradient_norm


class FusedRMSprop(torch.optim.RMSprop):
    """RMSprop on torch's fused Adam kernel, because torch has no fused RMSprop.

    Adam with β1 = 0 and no bias correction is the same update rule.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            for parameter in parameters:
                state = self.state[parameter]
                if not state:
                    state.update(step=torch.zeros(()), square_avg=torch.zeros_like(parameter))
                state["step"] += 1
            gradients = [parameter.grad for parameter in parameters]
            adam(
                parameters,
                gradients,
                exp_avgs=gradients,  # with β1 = 0, the first moment equals the gradient
                exp_avg_sqs=[self.state[parameter]["square_avg"] for parameter in parameters],
                max_exp_avg_sqs=[],
                state_steps=[
                    torch.full((), _UNBIASED_ADAM_STEP, device=parameter.device) for parameter in parameters
                ],
                fused=True,
                amsgrad=False,
                beta1=0.0,
                beta2=group["alpha"],
                lr=group["lr"],
                weight_decay=0.0,
                eps=group["eps"],
                maximize=False,
            )
