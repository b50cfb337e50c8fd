"""Runs the manual's commands and Python examples, and checks its links and generated pages."""

import re
import runpy
import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
import vizdoom

import memrl
from memrl.cli import main

DOCS = Path(__file__).parents[2] / "docs"
README = "../README.md"
PAGES = [README, *(path.relative_to(DOCS).as_posix() for path in sorted(DOCS.rglob("*.md")))]
SLOW_PAGES = {README, "sweeps.md", "envs.md", "nec.md"}  # they start many processes
TRAINING_OVERRIDES = ["steps=64", "eval_episodes=1", "threads=1"]
# These replace the documented values, to make each command short.
COMMAND_OVERRIDES = {
    "train": TRAINING_OVERRIDES,
    "sweep": [*TRAINING_OVERRIDES, "seed=0"],
    "resume": ["steps=128"],
    "eval": ["episodes=1"],
    "inspect": ["steps=8"],
}
ENV_OVERRIDES = {
    "env=vizdoom": ["env.count=1", "env.max_tics=80"],
    "env=doom_maze": ["env.count=1", "env.layouts=2"],
    "env=atari": ["env.count=1", "eval_episodes=0"],
}
MY_ENVS_SOURCE = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

gymnasium.register("Maze-v0", CartPoleEnv)
"""


def read_page(page):
    return (DOCS / page).read_text(encoding="utf-8")


def read_prose(page):
    return re.sub(r"```.*?```", "", read_page(page), flags=re.DOTALL)


def find_code_blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", read_page(page), re.DOTALL)


def find_code_block(page, substring):
    (code,) = [code for code in find_code_blocks(page) if substring in code]
    return code


def find_commands(page):
    """Return the arguments of each `memrl` command in a shell block, or inline with an example's file."""
    shell_code = "".join(find_code_blocks(page, "sh")).replace("\\\n", "")
    lines = re.split(r"\n|&&", shell_code)
    lines += re.findall(r"`(memrl train [^`]*\.(?:py|yaml)\b[^`]*)`", read_prose(page))
    commands = [shlex.split(line, comments=True) for line in lines if line.strip().startswith("memrl ")]
    return [command[1:] for command in commands if "--ray" not in command]


def list_anchors(page):
    """Return the anchors of the headings as GitHub names them, with a numeric suffix on duplicates."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return [*counts, *(f"{anchor}-{index}" for anchor, count in counts.items() for index in range(1, count))]


def run_short_command(arguments):
    overrides = list(COMMAND_OVERRIDES.get(arguments[0], []))
    if arguments[0] == "train":
        for argument in arguments:
            overrides += ENV_OVERRIDES.get(argument, [])
    prefixes = tuple(override.partition("=")[0] + "=" for override in overrides)
    other_arguments = [argument for argument in arguments if not argument.startswith(prefixes)]
    assert main([*other_arguments, *overrides]) == 0, shlex.join(arguments)


def write_example_files(page):
    """Write each code block that is followed by "Saved as `FILE`" to the working directory."""
    for code, file_name in re.findall(r"```\w+\n([^`]*)```\n\nSaved as `(.*?)`", read_page(page)):
        Path(file_name).write_text(code, "utf-8")


def create_prerequisites(page):
    """Create the files and runs that the commands of `page` assume."""
    write_example_files(page)
    if page == "envs.md":
        Path("my_envs.py").write_text(MY_ENVS_SOURCE, "utf-8")
        Path("levels").mkdir()
        shutil.copy(Path(vizdoom.scenarios_path, "basic.cfg"), "levels/cellar.cfg")
        shutil.copy(Path(vizdoom.scenarios_path, "basic.wad"), "levels")
    if page == "inspecting.md":
        run_short_command(["train", "agent=ppo", "env=gym", "out=runs/maze"])


@pytest.fixture(autouse=True)
def chdir_to_checkout_copy(tmp_path, monkeypatch):
    """Run in a temporary directory that contains a copy of examples/."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    shutil.copytree(DOCS.parent / "examples", "examples")


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", read_prose(page)):
        file_name, _, anchor = link.partition("#")
        target = (DOCS / page).parent / file_name if file_name else DOCS / page
        assert target.exists(), link
        if anchor:
            assert anchor in list_anchors(target), link


def test_readme_links_to_every_page():
    assert [page for page in PAGES[1:] if f"docs/{page})" not in read_page(README)] == []


def test_generated_pages_are_up_to_date():
    generate_pages = runpy.run_path(str(DOCS / "generate_reference.py"))["generate_pages"]
    stale_pages = [page for page, markdown in generate_pages().items() if markdown != read_page(page)]
    assert stale_pages == [], "run `make docs`"


def test_api_page_lists_every_public_name():
    public_names = [*memrl.__all__, *(f"testing.{name}" for name in memrl.testing.__all__)]
    assert sorted(re.findall(r"^### (.*)", read_prose("api.md"), re.MULTILINE)) == sorted(public_names)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.slow if page in SLOW_PAGES else ())
        for page in PAGES
        if find_commands(page)
    ],
)
def test_commands_succeed(page):
    create_prerequisites(page)
    for arguments in find_commands(page):
        run_short_command(arguments)


@pytest.mark.parametrize(
    ("page", "expected_output"),
    [
        ("commands.md", r"-\d+\.\d+ \d{4}"),
        ("envs.md", r"\] False \(\d+, \d+, 3\)"),
        ("inspecting.md", r"(?s)'origin': 'training'.*kind='DND'"),
        ("memories.md", r"\[2, 3\].*\[2, 3, 5\]"),
    ],
)
def test_script_prints_expected_output(page, expected_output, capsys):
    (code,) = find_code_blocks(page)
    exec(code, {})
    assert re.search(expected_output, capsys.readouterr().out)


@pytest.mark.slow
def test_sweep_script_prints_each_run(capsys):
    code = find_code_block("sweeps.md", "memrl.sweep(")
    code = code.replace("seed=range(3)", "steps=64, eval_episodes=1, threads=1")
    exec(code.replace("[0.9, 0.99]", "[0.9]"), {})
    assert re.search(r"(runs/second/.*'return_mean'.*\n){2}", capsys.readouterr().out)


def test_compare_script_prints_statistics(capsys):
    run_short_command(["train", "agent=nec", "env=gym", "env.count=4", "eval_every=64", "out=runs/first/nec"])
    exec(find_code_block("sweeps.md", "memrl.compare(").replace('"5k"', "64"), {})
    assert re.search(r"(?s)Estimate\(value=.*Evaluation at step 64", capsys.readouterr().out)


def test_example_agent_estimates_rewards(train):
    write_example_files("extending.md")
    run = train("agent=bandit.py:Bandit env=gym agent.rate=0.2 steps=200")
    assert memrl.load(run.path, trust=True).agent.means == pytest.approx([1, 1])


def test_example_shield_reduces_failures(train):
    write_example_files("extending.md")
    settings = (
        "agent=safe_mfec.py:SafeMFEC env=helpers.components:RiskyChoice env.count=1 steps=600 "
        "agent.epsilon_start=1 agent.epsilon=1 agent.shield_margin=0.95"
    )
    assert train(settings).summary["failures"] <= 5
    assert train(f"{settings} agent.shield=false").summary["failures"] > 40


def test_example_working_memory_recalls_cue(train):
    write_example_files("extending.md")
    run = train(
        "agent=ppo env=helpers.components:DelayedCue agent.memory=peak.py:Peak agent.memory.size=8 "
        "agent.rollout=320 agent.batch=320 agent.learning_rate=0.003 agent.eval_temperature=0 steps=6400"
    )
    assert run.evaluate(20).success_rate == 1


def test_example_episodic_memory_passes_check_memory():
    (code,) = re.findall(r"`(memrl.testing.check_memory\(.*?\))`", read_prose("extending.md"))
    exec(code, {"memrl": memrl})


@pytest.mark.parametrize("episodic_memory", ["dnd", "examples/attention_table.py:AttentionTable"])
def test_example_env_is_solved_by_nec(episodic_memory, train):
    write_example_files("extending.md")
    run = train(f"agent=nec env=corridor.py:Corridor agent.episodic_memory={episodic_memory} steps=2500")
    assert memrl.load(run.path, trust=True).evaluate(20).success_rate == 1


def test_example_config_builds_example_encoder():
    write_example_files("commands.md")
    write_example_files("extending.md")
    overrides = {"agent.encoder": "wide.py:Wide"}
    run = memrl.train(overrides=overrides, config="my.yaml", steps=32, eval_episodes=0, out="run", quiet=True)
    assert run.agent.torso.encoder.layers[1].weight.shape == (256, 6)
    assert run.agent.torso.memory.size == 32


def test_tutorial_quotes_examples_verbatim():
    source = "".join(
        Path(f"examples/{name}.py").read_text("utf-8") for name in ("highlights", "episodic_dqn")
    )
    quotes = [code for code in find_code_blocks("tutorial.md") if "memrl.testing" not in code]
    assert [code for code in quotes if code not in source] == []


def test_tutorial_checks_pass():
    exec("".join(code for code in find_code_blocks("tutorial.md") if "memrl.testing" in code), {})


def test_tutorial_quotes_check_failure():
    source = Path("examples/highlights.py").read_text("utf-8")
    Path("broken.py").write_text(source.replace("scores[..., None] * ", ""), "utf-8")
    with pytest.raises(memrl.testing.CheckFailed) as failure:
        memrl.testing.check_memory("broken.py:Highlights")
    assert str(failure.value).partition(". Likely")[0] in read_page("tutorial.md")
