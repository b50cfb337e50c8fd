"""Checks crash recovery and memory use: python benchmarks/durability.py kills|cuts|soak|checkpoints|needs

    kills        SIGKILL at random times; each resumed run must equal an uninterrupted one
    cuts         the same, with a SIGKILL before each file operation in turn
    soak         memory growth after the stores have reached their capacity
    checkpoints  time and memory to save and load a full replay buffer
    needs        the memory estimate, compared with the measured peak

Linux only. Runs are forked from this process, so that torch is imported only once.
"""

import argparse
import array
import csv
import itertools
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil
import torch
from runner import convert_maxrss_to_gigabytes, read_peak_rss
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import memrl
from memrl.checkpoint import storage
from memrl.training.trainer import _Trainer
from memrl.utils.system_resources import get_process_memory

BASE_SETTINGS: dict[str, Any] = {"threads": 1, "device": "cpu", "eval_episodes": 0}
# This run evicts entries, wraps its replay buffer, refreshes its keys, evaluates, and saves very often.
RANDOM_KILL_SETTINGS = BASE_SETTINGS | {
    "agent": "nec",
    "env": "gym",
    "env.count": 4,
    "env.max_steps": 30,
    "steps": 3000,
    "log_every": 40,
    "eval_every": 400,
    "eval_episodes": 1,
    "checkpoint_seconds": 0.01,
    "agent.index": "exact",
    "agent.replay": 600,
    "agent.capacity": 200,
    "agent.round_every": 300,
}
FILE_OPERATION_KILL_SETTINGS = BASE_SETTINGS | {
    "agent": "random",
    "env": "gym",
    "env.count": 2,
    "env.max_steps": 1,
    "steps": 6,
    "log_every": 2,
    "eval_every": 4,
    "eval_episodes": 1,
    "checkpoint_seconds": 0,
}
FILE_AUDIT_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.truncate")
TFRECORD_OVERHEAD_BYTES = 16  # a length and two checksums per record

SOAK_CAPACITY = 10_000
SOAK_SETTINGS = BASE_SETTINGS | {
    "env.count": 16,
    "agent.replay": SOAK_CAPACITY,
    "log_every": 100,
    "checkpoint_seconds": 2,
}
SOAK_RUNS: dict[str, dict[str, Any]] = {
    "nec": {"agent": "nec", "env": "gym", "agent.capacity": SOAK_CAPACITY // 2},  # for each of two actions
    "drqn": {"agent": "drqn", "env": "i_maze", "agent.update_every": 500},
}
MEMORY_ESTIMATE_RUNS = [
    "agent=random env=gym steps=1k",
    "agent=nec env=vizdoom steps=6k env.count=4",
    "agent=dqn env=atari steps=12k agent.learn_from=11800",
    "agent=nec_paper env=gym steps=40k env.count=64 agent.key_size=512 agent.neighbours=4",
]


def fork_process(function: Callable[..., Any], *arguments: Any) -> BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def wait_or_kill(process: BaseProcess, timeout: float | None = None) -> bool:
    """Wait for `process`, and kill it after `timeout` seconds. Return whether SIGKILL terminated it."""
    process.join(timeout)
    process.kill()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        sys.exit(f"a run failed with exit code {process.exitcode}")
    return process.exitcode == -signal.SIGKILL


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> None:
    wait_or_kill(fork_process(function, *arguments))


def train_or_resume(settings: dict[str, Any], run_directory: Path) -> None:
    if (run_directory / "config.yaml").exists():
        memrl.resume(run_directory, quiet=True)
    else:
        memrl.train(None, None, settings, out=run_directory, quiet=True)


def drop_wall_clock_values(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if "second" not in key}


def read_tensorboard_events(run_directory: Path) -> list[Any]:
    """Return (step, scalars) for each event, and the size of any truncated record at the end of a file."""
    records: list[Any] = []
    for file in sorted((run_directory / "tensorboard").iterdir()):
        events = list(LegacyEventFileLoader(str(file)).Load())
        valid_bytes = sum(event.ByteSize() + TFRECORD_OVERHEAD_BYTES for event in events)
        truncated_bytes = file.stat().st_size - valid_bytes
        if truncated_bytes:
            records.append(truncated_bytes)
        for event in events:
            scalars = drop_wall_clock_values({value.tag: value.simple_value for value in event.summary.value})
            if scalars:
                records.append((event.step, scalars))
    return records


def snapshot_run(run_directory: Path) -> dict[str, Any]:
    """Return the contents of a run directory, without the values that depend on wall-clock time."""
    checkpoint = storage.load_latest_checkpoint(run_directory)
    assert checkpoint is not None
    logs: dict[str, Any] = {
        file.name: csv.DictReader(file.read_text().splitlines()) for file in run_directory.glob("*.csv")
    }
    logs["metrics.jsonl"] = map(json.loads, (run_directory / "metrics.jsonl").read_text().splitlines())
    return {
        **{name: [drop_wall_clock_values(row) for row in rows] for name, rows in logs.items()},
        "tensorboard": read_tensorboard_events(run_directory),
        "summary": drop_wall_clock_values(json.loads((run_directory / "summary.json").read_text())),
        "state": json.dumps(drop_wall_clock_values(checkpoint.parts) | {"logs": None}),
        "tensors": {name: tensor.numpy().tobytes() for name, tensor in checkpoint.tensors.items()},
        "files": sorted(path.name for path in run_directory.iterdir()),
        "checkpoints": len(list((run_directory / "checkpoints").iterdir())),
    }


def check_run_matches(run_directory: Path, expected: dict[str, Any]) -> None:
    differences = [name for name, actual in snapshot_run(run_directory).items() if actual != expected[name]]
    if differences:
        sys.exit(f"{run_directory.name} differs from the uninterrupted run in {', '.join(differences)}")


def verify_checkpoints(run_directory: Path) -> None:
    """Raise if any checkpoint is corrupt. A kill may leave only `checkpoints/partial` incomplete."""
    for path in storage.list_checkpoints(run_directory):
        storage.load_checkpoint(path)


def classify_kill_phase(run_directory: Path) -> str:
    if (run_directory / "checkpoints/partial").exists():
        return "writing or removing a checkpoint"
    return "elsewhere" if storage.list_checkpoints(run_directory) else "before the first checkpoint"


def check_random_kills(directory: Path, kill_count: int) -> None:
    # A warm-up run completes the lazy imports, so that the forks have none.
    train_or_resume(RANDOM_KILL_SETTINGS | {"steps": 400}, directory / "warmup")
    start_time = time.perf_counter()
    train_or_resume(RANDOM_KILL_SETTINGS, directory / "uninterrupted")
    run_seconds = time.perf_counter() - start_time
    expected = snapshot_run(directory / "uninterrupted")

    phase_counts = Counter[str]()
    run_count = 0
    while phase_counts.total() < kill_count:
        run_count += 1
        run_directory = directory / f"run{run_count}"
        while True:
            # Squaring favours short timeouts, so that many kills occur during startup.
            timeout = run_seconds * random.uniform(0, 0.6) ** 2 if phase_counts.total() < kill_count else None
            if not wait_or_kill(fork_process(train_or_resume, RANDOM_KILL_SETTINGS, run_directory), timeout):
                break
            verify_checkpoints(run_directory)
            phase_counts[classify_kill_phase(run_directory)] += 1
        check_run_matches(run_directory, expected)
    print(f"{kill_count} kills in {run_count} runs, each equal to an uninterrupted run: {dict(phase_counts)}")


def train_until_file_operation(operation_index: int, run_directory: Path) -> None:
    """Train, and send SIGKILL to this process just before the file modification with this index."""
    operation_counter = itertools.count()

    def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in FILE_AUDIT_EVENTS or (event == "open" and arguments[1] != "w"):
            return
        # `shutil.rmtree` removes files by relative name, so every removal counts.
        modifies_run = event == "os.remove" or str(run_directory) in str(arguments[0])
        if modifies_run and next(operation_counter) == operation_index:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(on_audit_event)
    train_or_resume(FILE_OPERATION_KILL_SETTINGS, run_directory)


def check_file_operation_kills(directory: Path) -> None:
    """Kill a new run, and a resumed one that must truncate its logs, before each file operation."""
    train_or_resume(FILE_OPERATION_KILL_SETTINGS, directory / "uninterrupted")
    expected = snapshot_run(directory / "uninterrupted")
    (directory / "new").mkdir()
    shutil.copytree(directory / "uninterrupted", directory / "resumed")
    shutil.rmtree(storage.list_checkpoints(directory / "resumed")[-1])

    kill_count = 0
    for template in "new", "resumed":
        for operation_index in itertools.count():
            run_directory = shutil.copytree(directory / template, directory / f"{template}{operation_index}")
            if not wait_or_kill(fork_process(train_until_file_operation, operation_index, run_directory)):
                break
            verify_checkpoints(run_directory)
            train_or_resume(FILE_OPERATION_KILL_SETTINGS, run_directory)
            check_run_matches(run_directory, expected)
            kill_count += 1
    print(f"{kill_count} kills, one before each file operation, each run equal to an uninterrupted run")


def soak_test_agent(name: str, run_directory: Path, capacity_multiple: int) -> None:
    """Print the peak memory use in each tenth of a run."""
    process = psutil.Process()
    samples = array.array("d")  # a list of floats would add to the Python objects that are counted
    collect_store_metrics = _Trainer._collect_store_metrics

    def sample_memory(trainer: _Trainer) -> dict[str, float]:
        samples.extend((process.memory_info().rss / 1e6, sys.getallocatedblocks() / 1e3))
        return collect_store_metrics(trainer)

    settings = SOAK_SETTINGS | SOAK_RUNS[name] | {"steps": SOAK_CAPACITY * capacity_multiple}
    with mock.patch.object(_Trainer, "_collect_store_metrics", sample_memory):
        memrl.train(None, None, settings, out=run_directory, quiet=True)
    segments = np.array_split(np.reshape(samples, (-1, 2)), 10)
    peaks_by_unit = np.array([segment.max(0) for segment in segments]).T
    for unit, peaks in zip(("MB resident", "thousand Python objects"), peaks_by_unit, strict=True):
        print(f"| {name}, {unit} | {' | '.join(f'{peak:.0f}' for peak in peaks)} |", flush=True)


def run_soak_tests(directory: Path, capacity_multiple: int) -> None:
    headings = " | ".join(f"{capacity_multiple * tenth / 10:g}" for tenth in range(1, 11))
    print(f"| Peak, by times the capacity | {headings} |\n{'|---' * 11}|")
    for name in SOAK_RUNS:
        run_in_subprocess(soak_test_agent, name, directory / name, capacity_multiple)


def profile_call(label: str, function: Callable[[], object]) -> None:
    """Call `function`, and print a table row with its duration and its increase of the peak RSS."""
    process = psutil.Process()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak RSS to the current RSS
    initial_bytes = read_peak_rss(process)
    start_time = time.perf_counter()
    function()
    seconds = time.perf_counter() - start_time
    print(f"| {label} | {seconds:.2f} | {(read_peak_rss(process) - initial_bytes) / 1e6:.0f} |", flush=True)


def profile_save(run_directory: Path, frame_count: int) -> None:
    """Fill an Atari run's replay buffer directly before saving, since collecting the frames is slow."""
    save_checkpoint = _Trainer._save_checkpoint

    def fill_buffer_and_save(trainer: _Trainer) -> None:
        replay = trainer.agent.replay
        assert replay is not None
        replay.columns["frame"][:] = 1
        replay.newest = frame_count - 1
        profile_call("save", lambda: save_checkpoint(trainer))

    settings = {"steps": 8, "env.count": 1, "agent.replay": frame_count, "agent.learn_from": 10**9}
    with mock.patch.object(_Trainer, "_save_checkpoint", fill_buffer_and_save):
        memrl.train("dqn", "atari", BASE_SETTINGS | settings, out=run_directory, quiet=True)


def profile_checkpoints(directory: Path, frame_count: int) -> None:
    run_directory = directory / "run"
    print("| | Seconds | MB added to the peak |\n|---|---|---|", flush=True)
    run_in_subprocess(profile_save, run_directory, frame_count)
    size = sum(file.stat().st_size for file in storage.list_checkpoints(run_directory)[-1].iterdir())
    profile_call("verify the checksums and open", lambda: storage.load_latest_checkpoint(run_directory))
    run_in_subprocess(profile_call, "load", lambda: memrl.load(run_directory, threads=1))
    run_in_subprocess(
        profile_call, "resume, step and save", lambda: memrl.resume(run_directory, steps=20, quiet=True)
    )
    print(f"The checkpoint is {size / 1e6:.0f} MB.")


def check_memory_estimates(directory: Path) -> None:
    base_arguments = [f"{key}={value}" for key, value in BASE_SETTINGS.items()]
    print("| Run | GB stated | GB at the peak |\n|---|---|---|")
    for index, settings in enumerate(MEMORY_ESTIMATE_RUNS):
        arguments = [*settings.split(), *base_arguments, f"out={directory / str(index)}"]
        command = [sys.executable, "-m", "memrl", "train", *arguments]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        simulator_bytes = 0  # the peak total of the run's child processes
        while True:
            exited_pid, _, usage = os.wait4(process.pid, os.WNOHANG)
            if exited_pid:
                break
            simulator_bytes = max(simulator_bytes, sum(map(get_process_memory, process.children())))
            time.sleep(0.5)
        stderr = process.stderr.read().decode()
        estimate = re.search(r"needs about (\S+)", stderr)
        if not estimate:
            sys.exit(f"`{settings}` printed no memory estimate:\n{stderr}")
        peak_gigabytes = convert_maxrss_to_gigabytes(usage.ru_maxrss) + simulator_bytes / 1e9
        print(f"| `{settings}` | {estimate[1]} | {peak_gigabytes:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=["kills", "cuts", "soak", "checkpoints", "needs"])
    parser.add_argument("--count", type=int, default=50, help="kills: the number of kills")
    parser.add_argument(
        "--frames", type=int, default=100_000, help="checkpoints: the replay buffer's capacity"
    )
    parser.add_argument(
        "--times", type=int, default=10, help="soak: the steps, as a multiple of the capacity"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # a thread pool would not survive a fork
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        match arguments.command:
            case "kills":
                check_random_kills(directory, arguments.count)
            case "cuts":
                check_file_operation_kills(directory)
            case "soak":
                run_soak_tests(directory, arguments.times)
            case "checkpoints":
                profile_checkpoints(directory, arguments.frames)
            case "needs":
                check_memory_estimates(directory)


if __name__ == "__main__":
    main()
