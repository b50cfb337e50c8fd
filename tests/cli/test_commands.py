import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
import vizdoom

import memrl
from memrl.cli import main

SHORT_NEC_RUN = ["agent=nec", "env=gym", "steps=200", "eval_episodes=2"]
SHORT_RUN_SETTINGS = ["steps=20", "eval_episodes=0", "threads=1", "env.count=1"]
PUNCTUATED_NAME = "-é (1), a=b ${oc.env:HOME} #[x]*'\"\\;"


def parse_suggested_commands(output):
    return [shlex.split(line)[1:] for line in output.splitlines() if line.startswith("  memrl")]


@pytest.mark.parametrize("directory", ["2024_01", "my runs/é (1)=$x~", "-dash", "no"])
def test_train_prints_progress_and_working_next_commands(capsys, directory):
    assert main(["train", *SHORT_NEC_RUN, f"out={directory}"]) == 0
    out, err = capsys.readouterr()
    for expected in "200/200 steps  return", "steps/s", "left":
        assert expected in err
    assert "\r" not in err
    assert "Evaluation, 2 episodes" in out
    inspect_command, eval_command, resume_command = parse_suggested_commands(out)

    assert main([*eval_command, "--json", "episodes=3"]) == 0
    evaluation = json.loads(capsys.readouterr().out)
    assert evaluation["episodes"] == 3
    assert evaluation["success_rate"] is None
    assert evaluation["failures"] == 3
    assert evaluation["return_mean"] > 5

    assert main(resume_command) == 0
    assert json.loads(Path(directory, "summary.json").read_text())["steps"] == 400

    assert main([*inspect_command, "steps=2"]) == 0
    assert Path(f"{Path(directory).name}.html").exists()


def test_train_chooses_distinct_default_directories():
    for _ in range(2):
        assert main(["train", *SHORT_NEC_RUN]) == 0
    assert len(list(Path("runs").iterdir())) == 2


def test_train_shows_progress_bar_on_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(["train", *SHORT_NEC_RUN, "env.id=FrozenLake-v1"])
    assert any("100%|" in line and "success" in line for line in capsys.readouterr().err.split("\r"))


def test_train_uses_cuda_if_available():
    assert main(["train", *SHORT_NEC_RUN, "out=run"]) == 0
    assert memrl.load("run").agent.memory.keys.is_cuda == torch.cuda.is_available()


def test_eval_of_custom_agent_needs_trust_or_its_name(capsys):
    Path("custom.py").write_text("from helpers.components import StubAgent\nclass Custom(StubAgent): ...")
    assert main(["train", *SHORT_NEC_RUN, "agent=custom.py:Custom", "out=run"]) == 0
    assert "memrl resume run steps=400 --trust" in capsys.readouterr().out
    assert main(["eval", "run"]) == 2
    assert main(["eval", "run", "--trust", "episodes=1"]) == 0
    Path("custom.py").rename("moved.py")
    assert main(["eval", "run", "agent=moved.py:Custom", "episodes=1"]) == 0


def test_config_prints_values_and_help_texts(capsys):
    assert main(["config", "agent=mfec", "env=atari", "env.game=MsPacman"]) == 0
    out = " ".join(capsys.readouterr().out.split())
    help_text = memrl.config("mfec", "atari").agent.__dataclass_fields__["neighbours"].metadata["help"]
    assert help_text
    assert f"agent.neighbours=11 # {help_text}" in out
    assert "env.game=ms_pacman #" in out


@pytest.mark.parametrize(
    "name", [PUNCTUATED_NAME, "~nobody-of-this-name", pytest.param(os.fsdecode(b"caf\xe9"), id="latin-1")]
)
def test_commands_accept_unusual_paths(name, capsysbinary):
    Path(f"{name}.py").write_text(
        "from memrl.agents.random_agent import RandomAgent\nclass Custom(RandomAgent): ..."
    )
    Path(f"{name}.yaml").write_text("env: gym")
    agent = f"agent={name}.py:Custom"
    assert main(["train", agent, f"config={name}.yaml", f"out={name}", *SHORT_RUN_SETTINGS]) == 0
    assert sorted(path.name for path in Path().iterdir()) == [name, f"{name}.py", f"{name}.yaml"]
    *_, resume_command = parse_suggested_commands(os.fsdecode(capsysbinary.readouterr().out))
    assert main(resume_command) == 0
    assert main(["eval", name, "episodes=1", agent]) == 0
    assert memrl.load(Path(name), trust=True).agent.steps == 40
    assert main(["inspect", name, "--trust", "steps=2", "--out", f"{name}.html"]) == 0
    assert Path(f"{name}.html").exists()
    assert main(["compare", "--", name]) == 0


def test_train_accepts_unusual_scenario_path():
    directory = Path(PUNCTUATED_NAME + os.fsdecode(b"\xe9\n"))
    directory.mkdir()
    for suffix in ".cfg", ".wad":
        shutil.copy(Path(vizdoom.scenarios_path, f"basic{suffix}"), directory)
    scenario = directory / "basic.cfg"
    assert (
        main(["train", "agent=random", "env=vizdoom", f"env.scenario={scenario}", *SHORT_RUN_SETTINGS]) == 0
    )
    (run,) = Path("runs").iterdir()
    assert memrl.config(config=run, trust=True).env.scenario == str(scenario.absolute())
