from pathlib import Path

import pytest
import yaml
from helpers.runs import FORMAT_1_DIRECTORY
from helpers.user_files import ENCODER_SOURCE

import memrl
from memrl import InputError
from memrl.cli import main
from memrl.configuration.run_config import Config

FORMAT_1_CONFIGS = sorted(FORMAT_1_DIRECTORY.rglob("config.yaml"))


@pytest.mark.parametrize("env", ["atari", "vizdoom", "gym"])
def test_format_settings_output_parses_as_overrides(env):
    config = memrl.config("nec", env)
    overrides = {}
    for line in config.format_settings().splitlines():
        if "#" in line:
            assignment, help_text = line.split(" # ")
            assert help_text
            key, value = assignment.strip().split("=")
            overrides[key] = value
    assert memrl.config("nec_paper", env, overrides).agent == config.agent


def test_run_config_reproduces_run(train, read_csv_rows):
    run = train("agent=frmqn env=gym env.id=FrozenLake-v1 env.options.map_name=8x8 steps=300 seed=3")
    repeated = memrl.train(config=run.path / "config.yaml", out="repeated", quiet=True)
    assert repeated.config == run.config
    assert read_csv_rows(repeated) == read_csv_rows(run)


@pytest.mark.parametrize("file", FORMAT_1_CONFIGS, ids=lambda file: file.parent.name)
def test_format_1_run_config_is_not_changed_by_current_presets(file):
    assert memrl.config(config=file.parent, trust=True) == Config.from_run_directory(
        file.parent, {}, trust=True
    )


def test_run_config_executes_encoder_only_if_trusted_or_named(capsys):
    Path("sub").mkdir()
    Path("sub/custom.py").write_text(ENCODER_SOURCE + "# in a subdirectory")
    # The encoder's path is relative to the YAML file.
    Path("sub/my.yaml").write_text("agent: {name: dqn, encoder: {name: 'custom.py:Flat', gain: 2}}\nenv: gym")
    assert main(["train", "config=sub/my.yaml", "steps=20", "eval_episodes=0", "out=run"]) == 0
    trained_config = memrl.load("run", trust=True).config

    Path("sub/custom.py").write_text(ENCODER_SOURCE + "# edited, so that it is imported again")
    Path("imported").unlink()
    saved_text = Path("run/config.yaml").read_text()
    Path("copy.yaml").write_text(saved_text)
    format_line, _, other_lines = saved_text.partition("\n")
    assert format_line.startswith("format:")
    Path("run/config.yaml").write_text(other_lines)
    for name in "run", "run/config.yaml", "copy.yaml":
        assert main(["train", f"config={name}"]) == 2
        assert "would execute agent.encoder=" in capsys.readouterr().err
        assert not Path("imported").exists()

    assert main(["config", "config=copy.yaml", "--trust"]) == 0
    config = memrl.config(None, None, {"agent.encoder": "sub/custom.py:Flat"}, config="copy.yaml")
    assert config.to_yaml() == trained_config.to_yaml()


@pytest.mark.parametrize(
    "text", ["agent: untrusted.py:X\nenv: gym", "agent: dqn\nenv: {name: gym, id: 'untrusted:X-v0'}"]
)
def test_run_config_does_not_execute_untrusted_agent_or_env(text):
    Path("untrusted.py").write_text("raise SystemExit('executed')")
    Path("my.yaml").write_text(f"format: 1\n{text}")
    with pytest.raises(InputError, match="would execute"):
        memrl.config(config="my.yaml")


def test_run_config_without_format_or_checkpoints_is_untrusted():
    Path("run").mkdir()
    Path("run/untrusted.py").write_text("raise SystemExit('executed')")
    Path("run/config.yaml").write_text("agent: untrusted.py:X\nenv: gym")
    with pytest.raises(InputError, match="would execute"):
        memrl.config(config="run")
    Path("run/summary.json").touch()
    with pytest.raises(InputError, match="would execute"):
        memrl.config(config="run/config.yaml")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent": {"name": "untrusted.py:X"}}, "--trust"),
        ({"agent": {"name": "dqn", "encoder": {"name": "untrusted:X"}}}, "--trust"),
        ({"agent": {"name": "ppo_lstm", "memory": "untrusted:X"}}, "--trust"),
        ({"env": {"name": "untrusted:X"}}, "--trust"),
        ({"env": {"name": "gym", "id": "untrusted:X-v0"}}, "--trust"),
        ({"env": {"name": "vizdoom", "scenario": "untrusted.cfg"}}, "--trust"),
        ({"env": {"name": "gym", "id": "${oc.env:SECRET}"}}, "oc.env"),
        (
            {"env": {"name": "gym", "options": "!!python/object/apply:os.mkdir [executed]"}},
            "expected a number",
        ),
        ({"device": "TAG"}, "could not determine a constructor"),
    ],
    ids=str,
)
def test_untrusted_config_does_not_execute_code(train, changes, message, capsys, monkeypatch):
    file = train("agent=random env=gym steps=40 env.count=1", out=Path("run")).path / "config.yaml"
    Path("untrusted.py").write_text("open('executed', 'w')")
    Path("untrusted.cfg").write_text("vizdoom_path = untrusted.py")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("SECRET", "Acrobot-v1")
    text = yaml.safe_dump(yaml.safe_load(file.read_text()) | changes)
    file.write_text(text.replace("TAG", "!!python/object/apply:os.mkdir [executed]"))
    for command in "eval run", "resume run steps=50", "inspect run", "train config=run":
        assert main(command.split()) == 2
        assert message in capsys.readouterr().err
    main(["compare", "run"])
    assert "Acrobot" not in "".join(capsys.readouterr())
    assert not Path("executed").exists()
