"""Rules that label the steps of a Gymnasium env as failures or successes."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from memrl.errors import InputError, match_name

Predicate = Callable[[float, bool, Mapping[str, Any]], bool]  # of a step's reward, terminated and info

RULE_SYNTAX = (
    "auto, none, termination, termination_without_reward, termination_with_reward, reward<X, reward>X "
    "or info:KEY"
)
_INFO_RULE = re.compile(r"info\s*:\s*(?P<key>.+)", re.I)
_REWARD_RULE = re.compile(
    r"reward\s*(?P<operator>[<>])\s*(?P<threshold>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", re.I
)
_NAMED_RULES: dict[str, Predicate] = {
    "none": lambda reward, terminated, info: False,
    "termination": lambda reward, terminated, info: terminated,
    "termination_without_reward": lambda reward, terminated, info: terminated and reward <= 0,
    "termination_with_reward": lambda reward, terminated, info: terminated and reward > 0,
}
# Regex for the env name, without namespace or version -> (failure rule, success rule).
_DEFAULT_RULES = {
    "CartPole|Inverted(Double)?Pendulum|Hopper|Walker2d|Ant|Humanoid": ("termination", "none"),
    "MountainCar(Continuous)?|Acrobot|Taxi": ("none", "termination"),
    "FrozenLake(8x8)?|LunarLander(Continuous)?|MiniGrid-.*|BabyAI-.*": (
        "termination_without_reward",
        "termination_with_reward",
    ),
    "CliffWalking(Slippery)?": ("reward<-99", "termination"),
    "BipedalWalker(Hardcore)?": ("reward<-99", "termination_with_reward"),
    "CarRacing": ("reward<-99", "info:lap_finished"),
    "Blackjack": ("reward<0", "termination_with_reward"),
}


def normalize_rule(setting_name: str, rule: str) -> str:
    """Return the canonical spelling of `rule`.

    Raises:
        InputError: The rule is invalid. The message includes `setting_name`.
    """
    rule = rule.strip()
    if match := _INFO_RULE.fullmatch(rule):
        return f"info:{match['key']}"
    if match := _REWARD_RULE.fullmatch(rule):
        return f"reward{match['operator']}{match['threshold']}"
    try:
        return match_name("rule", rule, ["auto", *_NAMED_RULES])
    except InputError:
        raise InputError(f"{setting_name}={rule}: expected {RULE_SYNTAX}") from None


def infer_rules(env_name: str, reset_info: Mapping[str, Any]) -> tuple[str, str]:
    """Return the failure rule and the success rule that `auto` resolves to."""
    for pattern, rules in _DEFAULT_RULES.items():
        if re.fullmatch(pattern, env_name):
            return rules
    success_rule = "info:is_success" if "is_success" in reset_info else "none"
    return "none", success_rule


def compile_rule(rule: str) -> Predicate:
    """Return the predicate of a normalized rule other than `auto`."""
    if rule in _NAMED_RULES:
        return _NAMED_RULES[rule]
    if rule.startswith("info:"):
        key = rule.removeprefix("info:")
        return lambda reward, terminated, info: bool(info.get(key))
    threshold = float(rule[len("reward<") :])
    if rule.startswith("reward<"):
        return lambda reward, terminated, info: reward < threshold
    return lambda reward, terminated, info: reward > threshold
