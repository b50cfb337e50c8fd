"""`memrl.sweep` on the local machine. Only the slow tests start worker processes."""

import os
import signal

import pytest
from filelock import FileLock
from helpers.sweeps import (
    CORRIDOR_ARGUMENTS,
    has_exited,
    list_trained_runs,
    parse_arguments,
    start_sweep_process,
    wait_for_throttled_worker,
    wait_until,
    write_user_agent,
)

import memrl
from memrl.cli import main


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("seed=0..99999999999999999999999", "at most 1,000 runs"),
        ("seed=0..99 steps=1..11", "at most 1,000 runs, got 1,100"),
        ("seed=4..0", "empty range"),
        ("seed=range(0,5,0)", "empty range"),
        ("seed=[0,1", "unbalanced brackets"),
        ("seed=0,-1", "seed must be >= 0, got -1"),
        ("agent=random,nek", "with agent=nek: unknown agent"),
        (
            "agent=nec,random agent.neighbours=5",
            "with agent=random: unknown setting 'agent.neighbours'.*every agent must have the setting",
        ),
        (
            "agent=random,neural_map env=helpers.components:LifeCounter",
            "with agent=neural_map: .* needs a pose",
        ),
        ("agent=random,helpers.components:UnserializableMemberAgent", "cannot save"),
        ("jobs=0", "jobs must be >= 1, got 0"),
        ("gpus=1", "gpus=1 is only for --ray"),
        ("ray=auto", "HOST:PORT|ray extra"),
        ("ray=", "HOST:PORT|ray extra"),
    ],
)
def test_sweep_rejects_invalid_input_before_starting(run_sweep, tmp_path, command_line, message):
    with pytest.raises(memrl.InputError, match=message):
        run_sweep(f"agent=random {command_line}")
    assert not (tmp_path / "out").exists()


def test_sweep_over_config_files_with_custom_memory(run_sweep, tmp_path):
    custom_memory = "helpers.components:LearnedInitialStateMemory"
    for name, memory in (("plain", "none"), ("custom", custom_memory)):
        (tmp_path / f"{name}.yaml").write_text(f"agent: ppo\nagent.memory: {memory}\n")
    sweep = run_sweep(f"config={tmp_path}/plain.yaml,{tmp_path}/custom.yaml")
    assert list_trained_runs(sweep) == ["ppo-Corridor-config_plain-seed0", "ppo-Corridor-config_custom-seed0"]
    assert memrl.load(sweep.runs[1].path, trust=True).config.agent.memory.name == custom_memory


def test_sweep_rejects_locked_directory(run_sweep, tmp_path):
    with FileLock(tmp_path / "out/.sweep.lock"), pytest.raises(memrl.InputError, match="another sweep"):
        run_sweep("agent=random")


@pytest.mark.usefixtures("in_process_workers")
def test_sweep_command_treats_repeated_key_as_list(tmp_path, capsys):
    arguments = ["sweep", "agent=random", *CORRIDOR_ARGUMENTS, "seed=0", "seed=1", f"out={tmp_path / 'out'}"]
    assert main(arguments) == 0
    assert "2 of 2 runs finished" in capsys.readouterr().out


@pytest.mark.slow
def test_sweep_continues_after_failed_run_and_retries_it(tmp_path, capsys):
    out = tmp_path / "out"
    arguments = ["sweep", *write_user_agent(tmp_path), "agent.crash=true,false", "jobs=1", f"out={out}"]
    log_file = out / "MyAgent-gym-crash_True-seed0.log"
    with pytest.raises(SystemExit, match="1"):
        main(arguments)
    output = capsys.readouterr().out
    assert f"FAILED: RuntimeError: injected failure (see {log_file})" in output
    assert "1 of 2 runs" in output

    (tmp_path / "no_crash").touch()
    assert main(arguments) == 0
    assert "1 finished, 1 to resume, 0 new" in capsys.readouterr().err
    assert "Traceback" in log_file.read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("in_process_workers")
@pytest.mark.parametrize(
    ("send_signal", "signal_number", "expected_status"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGTERM, 130), (os.kill, signal.SIGKILL, -9)],
)
def test_sweep_saves_and_stops_workers_on_signal(
    tmp_path, read_csv_rows, send_signal, signal_number, expected_status
):
    arguments = write_user_agent(tmp_path)
    out = tmp_path / "out"
    (tmp_path / "throttle").touch()
    with start_sweep_process(*arguments, "seed=0,1", "jobs=1", f"out={out}") as process:
        worker = wait_for_throttled_worker(tmp_path)
        send_signal(process.pid, signal_number)
        output, _ = process.communicate(timeout=120)
    assert process.returncode == expected_status, output
    assert "FAILED" not in output
    if signal_number == signal.SIGKILL:  # a killed sweep cannot wait for its workers
        wait_until(lambda: has_exited(worker))
    assert has_exited(worker)
    assert len(list(out.glob("*/checkpoints/step-*"))) == 1
    assert len(list(out.glob("*.log"))) == 1

    (tmp_path / "throttle").unlink()
    resumed_sweep = memrl.sweep(**parse_arguments(arguments), seed=[0, 1], out=out, quiet=True)
    reference_run = memrl.train(**parse_arguments(arguments), out=tmp_path / "reference", quiet=True)
    assert not resumed_sweep.failed
    assert read_csv_rows(resumed_sweep.runs[0]) == read_csv_rows(reference_run)
