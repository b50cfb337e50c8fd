import dataclasses
from pathlib import Path

import pytest

import memrl
from memrl.cli import main
from memrl.configuration import registry
from memrl.configuration.run_config import RUN_KEYS
from memrl.configuration.setting_keys import FOREIGN_NAMES


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "run"
    return memrl.train("dqn", "gym", steps=10, eval_episodes=0, threads=1, out=path, quiet=True).path


def test_foreign_names_refer_to_built_in_settings():
    known_keys = set(RUN_KEYS)
    for section, group in ("agent", "agents"), ("env", "envs"):
        for entry_point in registry.list_entry_points(group).values():
            fields = dataclasses.fields(entry_point.load().Settings)
            known_keys |= {f"{section}.{field.name}" for field in fields}
    assert {equivalent.key for equivalent in FOREIGN_NAMES.values()} <= known_keys


@pytest.mark.parametrize("prefix", ["", "agent.", "env."])
@pytest.mark.parametrize(
    ("agent", "name", "expected"),
    [
        ("dqn", "gamma", "agent.discount"),
        ("dqn", "batch_size", "agent.batch"),
        ("dqn", "Batch-Size", "agent.batch"),
        ("dqn", "buffer_size", "agent.replay"),
        ("dqn", "learning_starts", "agent.learn_from"),
        ("dqn", "train_freq", "agent.update_every"),
        ("dqn", "target_update_interval", "agent.target_every"),
        ("dqn", "n_step", "agent.horizon"),
        ("dqn", "lr", "agent.learning_rate"),
        ("ppo", "max_grad_norm", "agent.max_gradient"),
        ("ppo", "ent_coef", "agent.entropy_weight"),
        ("ppo", "vf_coef", "agent.value_weight"),
        ("ppo", "clip_range", "agent.clip"),
        ("ppo", "n_epochs", "agent.epochs"),
        ("ppo", "num_envs", "env.count"),
        ("ppo", "n_envs", "env.count"),
        ("ppo", "frame_stack", "env.stack"),
        ("ppo", "repeat_action_probability", "env.sticky"),
        ("ppo", "total_timesteps", "steps"),
    ],
)
def test_check_keys_suggests_equivalent_of_foreign_name(agent, name, expected, prefix):
    with pytest.raises(memrl.InputError) as error:
        memrl.config(agent, "atari", {prefix + name: 1})
    assert str(error.value) == f"unknown setting '{prefix}{name}'; did you mean '{expected}'?"


def test_check_keys_explains_that_polyak_is_inverted():
    with pytest.raises(
        memrl.InputError, match=r"did you mean 'agent\.tau'\? Spinning Up's polyak is 1 - tau"
    ):
        memrl.config("ddpg", "gym", {"agent.polyak": 0.995})


def test_check_keys_prefers_existing_setting_to_foreign_name():
    assert memrl.config("ddpg", "gym", {"agent.n_step": 3}).agent.n_step == 3
    with pytest.raises(memrl.InputError, match=r"did you mean 'agent\.n_step'"):
        memrl.config("ddpg", "gym", n_step=3)


@pytest.mark.parametrize("key", ["buffer_size", "agent.learning_starts", "env.frame_stack", "n_step"])
def test_check_keys_suggests_nothing_if_equivalent_is_absent(key):
    with pytest.raises(memrl.InputError, match="no equivalent here"):
        memrl.config("ppo", "gym", {key: 1})


def test_check_keys_ignores_foreign_name_in_env_options():
    assert memrl.config("ppo", "gym", {"env.options.gamma": 1}).env.options == {"gamma": 1}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train agent=nec env=gym step=5", "did you mean 'steps'"),
        ("train agent=nec env=gym learning_rate=1e-3", "did you mean 'agent.learning_rate'"),
        ("train agent=nec env=atari game=pong", "did you mean 'env.game'"),
        ("train agent=nec env=gym agent.count=2", "did you mean 'env.count'"),
        ("train agent=nec env=gym agnet.batch=8", "did you mean 'agent.batch'"),
        ("train agent=nec env=gym agent.neighbors=5", "did you mean 'agent.neighbours'"),
        ("train agent=nec env=gym agent.Learning-Rate=1", "did you mean 'agent.learning_rate'"),
        ("train agent=nec env=gym agent.zzz=1", "choose from agent."),
        ("train agent=nec env=gym +agent.extra=5", "unknown setting"),
        ("train agnet=nec env=gym", "did you mean 'agent'"),
        ("train agent=nec n_envs=4", "give env=NAME"),
        ("train agent=nec env=gym outt=run", "did you mean 'out'"),
        ("train agent=nec env=gym n_envs=4", "did you mean 'env.count'"),
        ("config agent=nec env=gym n_step=4", "did you mean 'agent.horizon'"),
        ("sweep agent=dqn env=gym gamma=0.9,0.99 out=sweep", "did you mean 'agent.discount'"),
        ("eval RUN episode=3", "did you mean 'episodes'"),
        ("eval RUN n_envs=3", "did you mean 'env.count'"),
        ("eval RUN eval_epsilon=0", "did you mean 'agent.eval_epsilon'"),
        ("inspect RUN megabyte=3", "did you mean 'megabytes'"),
        ("resume RUN step=3", "did you mean 'steps'"),
        ("resume RUN total_timesteps=30", "did you mean 'steps'"),
        ("resume RUN agent.lr=1", "did you mean 'agent.learning_rate'"),
    ],
)
def test_check_keys_prints_one_line_in_every_command(command, message, run_directory, capsys):
    assert main([str(run_directory) if word == "RUN" else word for word in command.split()]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert err.count("\n") == 1
    assert not out
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("key", "note"),
    [
        ("agent.discount", "(gamma in other libraries)"),
        ("env.count", "(n_envs or num_envs in other libraries)"),
        ("agent.tau", "(Spinning Up's polyak is 1 - tau; a small rate such as 0.005 is tau)"),
    ],
)
def test_help_text_mentions_foreign_names(key, note):
    lines = memrl.config("ddpg", "gym").format_settings().splitlines()
    (line,) = [line for line in lines if line.startswith(f"{key}=")]
    assert line.endswith(note)


@pytest.mark.parametrize(("agent", "key"), [("ppo", "agent.rollout"), ("dqn", "agent.horizon")])
def test_n_steps_suggestion_depends_on_agent(agent, key):
    with pytest.raises(memrl.InputError, match=f"did you mean '{key}'"):
        memrl.config(agent, "gym", n_steps=128)
