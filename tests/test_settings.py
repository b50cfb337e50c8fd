import dataclasses
from typing import Literal

import pytest
from memrl.agents.random_agent import RandomAgent

import memrl


@pytest.mark.parametrize("value", ["1e6", "1_000_000", "1000k", "1M", "1000000.0", 1e6, 1_000_000])
def test_parse_settings_accepts_number_formats(value):
    steps = memrl.config("random", "gym", steps=value).run.steps
    assert steps == 1_000_000
    assert type(steps) is int


def test_parse_settings_converts_booleans_nulls_and_choices():
    overrides = {
        "agent.cut_at_failure": "no",
        "agent.horizon": "null",
        "agent.index": "IVF",
        "env.options.a": "false",
    }
    config = memrl.config("NEC-paper", "Gym", overrides)
    assert (config.agent_name, config.env_name) == ("nec_paper", "gym")
    assert config.env.options == {"a": False}
    assert config.agent.cut_at_failure is False
    assert config.agent.horizon is None
    assert config.agent.index == "ivf"


def test_parse_settings_resolves_type_aliases():
    type Speed = Literal["slow", "fast"]
    type Pair[T] = tuple[T, T]
    type Options = dict[str, int]

    class AliasAgent(RandomAgent):
        @dataclasses.dataclass
        class Settings(memrl.AgentSettings):
            speed: None | Speed = None  # noqa: RUF036
            pair: Pair[int] = (0, 0)
            options: Options = dataclasses.field(default_factory=dict)

    overrides = {"agent.speed": "FAST", "agent.pair": "1k,2", "agent.options.a": "3"}
    settings = memrl.config(AliasAgent, "gym", overrides).agent
    assert settings.speed == "fast"
    assert settings.pair == (1000, 2)
    assert settings.options == {"a": 3}
    with pytest.raises(memrl.InputError, match="slow"):
        memrl.config(AliasAgent, "gym", {"agent.speed": "slw"})


def test_validate_settings_class_evaluates_only_field_annotations():
    class AnnotatedAgent(RandomAgent):
        def __init__(self, settings, context: OnlyForMypy):  # noqa: F821
            super().__init__(settings, context)

    class MistypedAgent(AnnotatedAgent):
        @dataclasses.dataclass
        class Settings(memrl.AgentSettings):
            rate: flaot = 0.1  # noqa: F821

    assert memrl.config(AnnotatedAgent, "gym").agent_class is AnnotatedAgent
    with pytest.raises(memrl.InputError, match=r"MistypedAgent\.Settings.*flaot"):
        memrl.config(MistypedAgent, "gym")
