import shutil
from itertools import repeat
from pathlib import Path

import pytest
import vizdoom
from helpers.env_rollouts import (
    concatenate_field,
    make_env,
    run_episode,
    sample_actions,
)
from memrl.envs.doom import Doom
from memrl.envs.doom.scenario import load_scenario

from memrl.errors import InputError

BUNDLED_DIRECTORY = Path(vizdoom.scenarios_path)
UNSUPPORTED_SCENARIOS = {
    "doom": "doom.wad",
    "doom2": "doom2.wad",
    "oblige": "without a level",
    "cig": "single-player",
    "multi_duel": "single-player",
}
CONFIG_TEXT = """doom_scenario_path = my level é.wad
living_reward = -1
episode_start_time = 14
available_buttons = {
    MOVE_LEFT MOVE_RIGHT ATTACK TURN_LEFT_RIGHT_DELTA
}
"""


@pytest.fixture
def config_path(tmp_path):
    directory = tmp_path / "Zoë's maps (new)"
    directory.mkdir()
    shutil.copy(BUNDLED_DIRECTORY / "basic.wad", directory / "my level é.wad")
    return directory / "my level.cfg"


@pytest.mark.parametrize(("scenario", "message"), UNSUPPORTED_SCENARIOS.items())
def test_load_scenario_rejects_unsupported_bundled_scenario(scenario, message):
    with pytest.raises(InputError, match=f"env.scenario={scenario}: .*{message}"):
        make_env(Doom, scenario=scenario)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_load_scenario_accepts_windows_config_with_overridden_keys(config_path, encoding, capfd):
    overridden_lines = """window_visible = true
        mode = ASYNC_SPECTATOR
        screen_format = DOOM_256_COLORS8
        sound_enabled = true
        audio_buffer_enabled = true
        console_enabled = true
        doom_config_path = .\\keys.ini
    """
    config_path.write_text(CONFIG_TEXT + overridden_lines, encoding, newline="\r\n")
    ini_file = config_path.with_name("keys.ini")
    ini_file.write_text("# user settings\n")
    with make_env(Doom, scenario=str(config_path), success=True) as env:
        assert env.spec.actions.n == 3
        steps = run_episode(env, 1, sample_actions(env, 1, 100))
    assert steps[1].reward[0] == -8
    assert steps[-1].success[0]
    assert ini_file.read_text() == "# user settings\n"
    assert capfd.readouterr() == ("", "")


def test_load_scenario_accepts_no_break_spaces(config_path):
    config_path.write_text(CONFIG_TEXT, "utf-8")
    expected = load_scenario(str(config_path))
    config_path.write_text(CONFIG_TEXT.replace(" = ", "\xa0=\xa0"), "utf-8")
    assert load_scenario(str(config_path)) == expected
    assert expected[1].scenario_wad.name == "my level é.wad"


def test_scenario_without_time_limit_uses_default(config_path):
    config_path.write_text(CONFIG_TEXT, "utf-8")
    with make_env(Doom, scenario=str(config_path), frame_skip=1000) as env:
        assert not env.spec.has_success
        assert concatenate_field(run_episode(env, 0, repeat(0)), "reward").sum() == -4200


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("doom_scenario_path = gone.wad", "doom_scenario_path=gone.wad: no file at"),
        ("doom_scenario_path = my level.cfg", "not a WAD"),
        ("doom_map = nowhere", "unknown doom_map 'NOWHERE'"),
        ("doom_map = map02", "did you mean 'MAP01'"),
        ("episode_timout = 5", "Unsupported key: episode_timout in line #7$"),
        ("available_buttons = { TURN_LEFT_RIGHT_DELTA }", "no binary buttons"),
        ("game_args += -host 2", "network game"),
        (f"doom_scenario_path = {BUNDLED_DIRECTORY / 'multi_duel.wad'}", "did not start: No player 1 start"),
        ("\0", "not a text file"),
    ],
)
def test_load_scenario_rejects_invalid_config_in_one_line(config_path, line, message, capfd):
    config_path.write_text(CONFIG_TEXT + line, "utf-8")
    with pytest.raises(InputError, match=f"^env.scenario=.*{message}") as error:
        make_env(Doom, scenario=str(config_path), count=2)
    assert "\n" not in str(error.value)
    assert capfd.readouterr() == ("", "")


def test_load_scenario_rejects_missing_file(config_path):
    with pytest.raises(InputError, match="No such file"):
        make_env(Doom, scenario=str(config_path))
