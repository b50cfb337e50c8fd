"""`compare` looks these names up as strings, so without these tests a rename would go unnoticed."""

import dataclasses

import pytest

from memrl.comparison import setting_names as names
from memrl.configuration.registry import list_entry_points
from memrl.configuration.run_config import RunSettings


def list_keys(settings_class, prefix=""):
    return {prefix + field.name for field in dataclasses.fields(settings_class)}


def list_env_keys(name):
    return list_keys(list_entry_points("envs")[name].load().Settings, "env.")


def list_agent_keys(name):
    return list_keys(list_entry_points("agents")[name].load().Settings, "agent.")


@pytest.mark.parametrize("key", [*names.IGNORED_KEYS, *names.TASK_NAME_KEYS, *names.AGENT_SPECIFIC_ENV_KEYS])
def test_run_or_env_key_exists(key):
    env_keys = {env_key for name in list_entry_points("envs") for env_key in list_env_keys(name)}
    assert key in {"format"} | list_keys(RunSettings) | env_keys


def test_gym_env_has_task_name_and_count():
    keys = list_env_keys(names.GYM_ENV)
    assert keys.intersection(names.TASK_NAME_KEYS)
    assert names.ENV_COUNT_KEY in keys


def test_atari_keys_exist():
    keys = {names.ATARI_GAME_KEY, names.ATARI_STICKY_KEY, *names.ATARI_100K_PROTOCOL}
    assert keys <= list_env_keys(names.ATARI_ENV)


def test_trajectory_following_keys_exist():
    assert set(names.EVAL_TRAJECTORY_FOLLOWING_KEYS) <= list_agent_keys("nec")


def test_working_memory_keys_exist():
    assert {names.MEMORY_KEY, names.NAMED_MEMORIES_KEY} <= list_agent_keys("ppo")
