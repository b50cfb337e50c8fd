"""Training messages follow `quiet` and the caller's logging configuration."""

import logging
import sys

import memrl


def count_start_messages(tmp_path, capsys, quiet=False):
    memrl.train("random", "gym", steps=10, eval_episodes=0, out=tmp_path / "run", quiet=quiet)
    return capsys.readouterr().err.count("Training random on gym")


def test_train_logs_to_stderr_and_propagates(tmp_path, capsys, caplog):
    assert count_start_messages(tmp_path, capsys) == 1
    assert "Training random on gym" in caplog.text


def test_train_logs_nothing_if_quiet(tmp_path, capsys):
    assert count_start_messages(tmp_path, capsys, quiet=True) == 0


def test_train_respects_configured_level(tmp_path, capsys, caplog):
    with caplog.at_level(logging.ERROR, "memrl"):
        assert count_start_messages(tmp_path, capsys) == 0


def test_train_logs_once_with_configured_console_handler(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(sys.stderr)])
    assert count_start_messages(tmp_path, capsys) == 1
