from pathlib import Path

import pytest

import memrl

CONFIG_TEXT = """\
# Größe
steps: 20k
seed: 010
agent:
  name: ppo
  batch: 64
  memory: {name: window, size: 8}
agent.memory.length: 3
env: gym
env.options: {sutton_barto_reward: true}
"""
EQUIVALENT_OVERRIDES = {
    "steps": 20_000,
    "seed": 10,
    "agent.batch": 64,
    "agent.memory": "window",
    "agent.memory.size": 8,
    "agent.memory.length": 3,
    "env.options.sutton_barto_reward": True,
}


def compose_from_text(text, overrides=None, encoding="utf-8", newline=None):
    Path("my.yaml").write_text(text, encoding, newline=newline)
    return memrl.config(None, None, overrides, config="my.yaml")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", None), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_config_file_equals_overrides(encoding, newline):
    config = compose_from_text(CONFIG_TEXT, encoding=encoding, newline=newline)
    assert config == memrl.config("ppo", "gym", EQUIVALENT_OVERRIDES)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_config_file_in_windows_encoding_keeps_non_ascii_values(encoding):
    text = "# Zoë's\nagent: NEC\nenv:\n  name: gym\n  options: {name: é}\nsteps: 1e6\n"
    config = compose_from_text(text, encoding=encoding, newline="\r\n")
    assert config == compose_from_text(text)
    assert config.env.options == {"name": "é"}


def test_config_file_ranks_between_overrides_and_presets():
    overrides = {"agent": "ppo_lstm", "agent.memory.size": 4, "env.options.render_mode": "a"}
    config = compose_from_text(CONFIG_TEXT, overrides)
    assert config.agent_name == "ppo_lstm"
    assert (config.agent.batch, config.agent.rollout) == (64, 1024)
    assert (config.agent.memory.settings.size, config.agent.memory.settings.length) == (4, 3)
    assert config.env.options == {"sutton_barto_reward": True, "render_mode": "a"}


def test_config_file_component_settings_are_dropped_when_component_is_replaced():
    assert compose_from_text(CONFIG_TEXT, {"agent.memory": "gru"}).agent.memory.settings.size == 128


def test_config_file_settings_of_unnamed_component_apply_to_any_class():
    text = "agent: {name: ppo_lstm, memory: {size: 8}}\nenv: gym"
    assert compose_from_text(text).agent.memory.name == "lstm"
    assert compose_from_text(text, {"agent.memory": "gru"}).agent.memory.settings.size == 8


def test_config_file_and_overrides_parse_exponent_as_number():
    config = compose_from_text("env: {name: gym, options: {g: 1e1, name: '1e1'}}", {"agent": "ddpg"})
    assert config.env.options == {"g": 10.0, "name": "1e1"}
    assert memrl.config("ddpg", "gym", {"env.options.g": "1e1"}).env.options == {"g": 10.0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONFIG_TEXT + "agent.bacth: 3", "did you mean 'agent.batch'"),
        (CONFIG_TEXT + "agent.gamma: 0.9", "did you mean 'agent.discount'"),
        ("agent: {name: ppo, gamma: 0.9}\nenv: gym", "did you mean 'agent.discount'"),
        (CONFIG_TEXT + "steps: 5", "line 11: steps is set twice"),
        (CONFIG_TEXT + "agent.batch: 5", "agent.batch is set twice"),
        (CONFIG_TEXT + "trust: true", "unknown setting 'trust'; (?!did you mean 'trust')"),
        (CONFIG_TEXT + "out: here", "out= on the command line"),
        (
            CONFIG_TEXT + "device: !!python/object/apply:os.getcwd []",
            "line 11: could not determine a constructor",
        ),
        (CONFIG_TEXT + "threads: ${oc.env:HOME}", "expected a number"),
        (CONFIG_TEXT + "\tthreads: 1", "line 11: .* has tabs"),
        (CONFIG_TEXT + "a: &a {b: *a}", "Circular"),
        ("steps=5", "key: value"),
        ("steps: 5", "give agent=NAME"),
    ],
    ids=lambda text: text.removeprefix(CONFIG_TEXT),
)
def test_config_file_with_error_is_rejected(text, message):
    with pytest.raises(memrl.InputError, match=message):
        compose_from_text(text)
