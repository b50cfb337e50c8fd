import shutil

import pytest
from helpers.inspection import hash_files
from helpers.runs import FORMAT_1_DIRECTORY

from memrl.cli import main


@pytest.fixture
def run_directory(tmp_path, monkeypatch):
    """A copy of a run, which is also the working directory."""
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "mfec", tmp_path / "my run")
    monkeypatch.chdir(directory)
    return directory


def test_inspect_writes_report_outside_run_directory(run_directory, tmp_path, capsys):
    expected_files = hash_files(run_directory)
    assert main(["inspect", ".", "episodes=1"]) == 0
    assert main(["inspect", ".", "steps=3"]) == 0
    assert "steps=3 truncated the last episode" in capsys.readouterr().out
    assert hash_files(run_directory) == expected_files
    assert str(tmp_path) not in (tmp_path / "my run.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out ../notes.html", "is not an inspector page"),
        ("--out config.yaml", "must end in .html"),
        ("--out ../notes.html/page.html", "cannot write"),
        ("--out ~no-such-user/../../notes.txt", "must end in .html"),
        ("steps=1M", "steps must be <= 20000"),
        ("episodes=0", "episodes must be >= 1"),
    ],
)
def test_inspect_rejects_invalid_arguments(run_directory, tmp_path, capsys, arguments, message):
    unrelated_file = tmp_path / "notes.html"
    unrelated_file.write_text("my notes")
    assert main(["inspect", ".", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert unrelated_file.read_text() == "my notes"
