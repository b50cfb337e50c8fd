import subprocess
import sys

import pytest

from memrl.cli import commands, main
from memrl.cli.parser import parse_arguments


def test_parser_accepts_options_between_settings():
    arguments = parse_arguments(
        ["eval", "--trust", "run", "seed=1", "--video", "a.mp4", "episodes=2", "--json"]
    )
    assert arguments.run == "run"
    assert arguments.settings == ["seed=1", "episodes=2"]
    assert (arguments.trust, arguments.video, arguments.json) == (True, "a.mp4", True)


def test_parser_ignores_case_of_command():
    assert parse_arguments(["LIST"]).handler is commands.run_list


def test_parser_accepts_paths_that_start_with_dash():
    arguments = parse_arguments(["compare", "--out", "-plots", "--", "-run"])
    assert arguments.out == "./-plots"
    assert arguments.runs == ["./-run"]


@pytest.mark.parametrize("argv", [[], ["-h"], ["--help"], ["help"]])
def test_help_lists_commands(argv, capsys):
    assert main(argv) == 0
    assert "memrl compare RUN_OR_SWEEP" in capsys.readouterr().out


def test_subcommand_help_lists_options(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["eval", "--help"])
    assert "print the result as one JSON object" in capsys.readouterr().out


def test_list_and_help_do_not_import_torch():
    program = (
        "import sys; from memrl.cli import main; main(['list']); main([]); assert 'torch' not in sys.modules"
    )
    out = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    for expected in "nec_paper", "vizdoom", "dnd", "Episodic memories", "Needs discrete", "memrl resume RUN":
        assert expected in out
