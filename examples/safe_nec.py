"""NEC with a safety shield: a second DND estimates each action's failure risk, and masks unsafe actions.

memrl train agent=examples/safe_nec.py:SafeNEC env=gym env.id=CartPole-v1 steps=10k

With `agent.shield=false` it is plain NEC. Compare `failures` in the two runs' summary.json.
"""

from dataclasses import dataclass
from typing import Any

from memrl.agents.nec import NEC

import memrl


@dataclass
class SafeSettings(memrl.DangerSettings, NEC.Settings):
    """The union of the shield's settings and NEC's. `memrl config` lists them."""


class SafeNEC(NEC):
    Settings = SafeSettings

    def __init__(self, settings: SafeSettings, context: memrl.Context) -> None:
        super().__init__(settings, context)
        self.danger = memrl.DangerMemory(settings, context, self.replay)

    def act(self, step: memrl.Step, carry: Any, mode: memrl.Mode) -> memrl.Decision:
        # NEC selects among the unmasked actions. `guard` adds the read "danger" to the decision.
        return self.danger.guard(super().act, step, carry, mode)

    def observe(self, step: memrl.Step, decision: memrl.Decision, outcome: memrl.Step) -> None:
        super().observe(step, decision, outcome)  # must run first: it writes the step to self.replay
        self.danger.observe(step, outcome)
