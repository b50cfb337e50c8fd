from pathlib import Path

import pytest

import memrl
from memrl.cli import main

IMPORTS = "from dataclasses import dataclass\nimport torch, memrl\nfrom memrl.agents.ppo import PPO\n"
AGENT_WITH_SETTINGS = "\nclass Custom(PPO):\n    Settings = S"
MEMORY_HEADER = (
    "class Custom(memrl.WorkingMemory):\n size = 2\n def __init__(s, a, b, c): super().__init__()\n"
)
ZERO_INITIAL_STATE = " def initial(s, n): return torch.zeros(n, 2)\n"


def test_available_lists_every_group():
    assert list(memrl.available()) == ["agents", "envs", "memories", "episodic_memories"]


@pytest.mark.parametrize("game", ["MsPacman", "ms_pacman", "ms-pacman", "ALE/MsPacman-v5", "Ms. Pac-Man"])
def test_names_ignore_case_and_punctuation(game, capsys):
    assert memrl.config("NEC", "atari", {"env.game": game}).env.game == "ms_pacman"
    assert main(["config", "agent=ddn-sdrl", "env=Atari", f"env.game={game}", "steps=250k"]) == 0
    assert {"agent=ddn_sdrl", "env.game=ms_pacman", "steps=250000"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("agent", "class Custom(PPO)", "custom.py, line 4: SyntaxError"),
        ("agent", "import tocrh", "custom.py, line 4: ModuleNotFoundError: No module named 'tocrh'"),
        ("agent", "class Custom(memrl.PPO): ...", "line 4: AttributeError"),
        ("agent", "class Cutsom(PPO): ...", "did you mean 'Cutsom'"),
        ("agent", "class Custom(PPO):\n def __init__(self): ...", "needs __init__(self, settings, context)"),
        ("agent", "class S(PPO.Settings):\n a: int = 1" + AGENT_WITH_SETTINGS, "S needs the @dataclass"),
        (
            "agent",
            "class S(PPO.Settings):\n a = memrl.setting(1, '')" + AGENT_WITH_SETTINGS,
            "S needs the @dataclass",
        ),
        (
            "agent",
            "@dataclass\nclass S(PPO.Settings):\n batch = 64" + AGENT_WITH_SETTINGS,
            "S.batch needs a type annotation",
        ),
        (
            "agent",
            "@dataclass\nclass S:\n a: int = 1" + AGENT_WITH_SETTINGS,
            "subclass of memrl.AgentSettings",
        ),
        (
            "agent",
            "@dataclass\nclass S(memrl.AgentSettings):\n a: int" + AGENT_WITH_SETTINGS,
            "S.a needs a default",
        ),
        (
            "agent.memory",
            MEMORY_HEADER + ZERO_INITIAL_STATE + " def forward(s, x, h, t): return h, h",
            "must return memrl.Read",
        ),
        (
            "agent.memory",
            MEMORY_HEADER + " def initial(s, n): return torch.zeros(1, n, 2)\n def forward(s): ...",
            "first axis has length count",
        ),
        (
            "agent.memory",
            MEMORY_HEADER + ZERO_INITIAL_STATE + " def forward(s, x, h, t): return memrl.Read(h), (h, h)",
            "shapes of the initial state",
        ),
        ("agent.encoder", "class Custom(torch.nn.Flatten): ...", "not a subclass of memrl.Encoder"),
        (
            "agent.encoder",
            "class Custom(memrl.Encoder):\n def __init__(s, a, b, c): super().__init__()\n"
            " def forward(s, x): return x",
            "expected torch.float32 [2, 64], got torch.float32 [2, 4]",
        ),
    ],
)
def test_invalid_user_class_prints_one_line(capsys, key, source, message):
    Path("custom.py").write_text(IMPORTS + source)
    assert main(["train", "agent=ppo", "env=gym", "steps=16", f"{key}=custom.py:Custom"]) == 2
    err = capsys.readouterr().err
    assert message in err
    assert err.count("\n") == 1
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("agent=custom.py", "as in custom.py:MyClass"),
        ("agent=uninstalled:Custom", "as in uninstalled.py:MyClass"),
        ("agent.encoder=smal", "did you mean 'small'"),
        ("agent.encoder=fixed", "unknown encoder 'fixed'"),
        ("agent.encoder.width=3", "agent.encoder=small has no settings"),
        ("agent.memories=lstm", "agent.memories.extra=lstm"),
        ("agent.memories.a.size=3", "agent.memories.a needs an identifier as its name and a type"),
        ("agent.memories.memory=gru", "needs another name"),
        ("config=absent.yaml", "cannot read absent.yaml"),
        ("config=", "needs the name"),
    ],
)
def test_invalid_component_reference_is_rejected(capsys, override, message):
    Path("uninstalled.py").touch()
    assert main(["train", "agent=ppo", "env=gym", "steps=16", override]) == 2
    assert message in capsys.readouterr().err
