"""Corrupt checkpoints, full disks and the cost of saving."""

import errno
import gc
import json
import os
import resource
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from helpers.runs import STUB_RUN, list_checkpoint_names, read_files
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import memrl
from memrl import InputError
from memrl.checkpoint import storage
from memrl.cli import main
from memrl.utils import files


def read_logged_steps(run):
    """Return the steps in metrics.jsonl, and check that the unpurged TensorBoard events have the same."""
    steps = [json.loads(line)["step"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(run / "tensorboard"), purge_orphaned_data=False).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == steps
    return steps


@pytest.fixture
def two_checkpoint_run(train):
    return memrl.resume(train(f"{STUB_RUN} steps=100").path, steps=200, trust=True, quiet=True).path


def flip_bit(file):
    data = bytearray(file.read_bytes())
    data[data.index(b'"steps": 2') + 9 if file.name == "state.json" else -9] ^= 1  # it still parses
    file.write_bytes(data)


def truncate_file(file):
    file.write_bytes(file.read_bytes()[:-20])


@contextmanager
def limit_file_size(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_resume_rejects_results_without_checkpoint(two_checkpoint_run):
    shutil.rmtree(two_checkpoint_run / "checkpoints")
    before = read_files(two_checkpoint_run)
    with pytest.raises(InputError, match="would erase them"):
        memrl.resume(two_checkpoint_run, trust=True)
    assert read_files(two_checkpoint_run) == before


def test_resume_raises_when_checkpoints_cannot_be_listed(two_checkpoint_run, monkeypatch):
    def scandir(path=".", original=os.scandir):
        if Path(path).name == "checkpoints":
            raise OSError(errno.ESTALE, "Stale file handle")
        return original(path)

    (two_checkpoint_run / "summary.json").unlink()
    before = read_files(two_checkpoint_run)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Stale"):
        patch.setattr(os, "scandir", scandir)
        memrl.resume(two_checkpoint_run, trust=True)
    assert read_files(two_checkpoint_run) == before


@pytest.mark.parametrize(
    ("name", "corrupt", "checksums"),
    [
        *(
            (name, corrupt, checksums)
            for name in ("state.json", "tensors.safetensors")
            for corrupt, checksums in [
                (flip_bit, True),
                (truncate_file, True),
                (Path.unlink, True),
                (truncate_file, False),
            ]
        ),
        ("checksums.json", truncate_file, True),
    ],
)
def test_load_falls_back_from_corrupt_checkpoint(
    train, read_csv_rows, two_checkpoint_run, caplog, name, corrupt, checksums
):
    run, (valid_path, corrupt_path) = two_checkpoint_run, storage.list_checkpoints(two_checkpoint_run)
    corrupt(corrupt_path / name)
    if not checksums:
        (corrupt_path / "checksums.json").unlink()
    before = read_files(run)
    assert memrl.load(run, trust=True).agent.steps == 100
    assert read_files(run) == before

    memrl.resume(run, steps=150, trust=True, quiet=True)
    assert list_checkpoint_names(run) == ["damaged-step-200", "step-100", "step-150"]
    memrl.resume(run, steps=200, trust=True, quiet=True)
    assert memrl.load(run, trust=True).agent.steps == 200
    assert read_logged_steps(run) == [50, 100, 150, 200]
    assert read_csv_rows(run) == read_csv_rows(train(f"{STUB_RUN} steps=200"))
    assert len(caplog.messages) == 2
    assert all(
        f"{corrupt_path} is corrupt" in line and line.endswith(f"using {valid_path}")
        for line in caplog.messages
    )


def test_load_without_valid_checkpoint_changes_no_file(two_checkpoint_run):
    for path in storage.list_checkpoints(two_checkpoint_run):
        flip_bit(path / "tensors.safetensors")
    before = read_files(two_checkpoint_run)
    for open_run in memrl.load, memrl.resume:
        with pytest.raises(InputError, match=r"200 is corrupt.*100 is corrupt.*no earlier checkpoint"):
            open_run(two_checkpoint_run, trust=True)
    assert read_files(two_checkpoint_run) == before


def test_resume_rewrites_corrupt_summary(two_checkpoint_run):
    truncate_file(two_checkpoint_run / "summary.json")
    assert memrl.resume(two_checkpoint_run, trust=True, quiet=True).summary["steps"] == 200


@pytest.mark.parametrize(("size", "steps"), [(100, 300), (4000, 300), (1000, 3000)], ids=str)
def test_write_error_names_last_checkpoint(train, read_csv_rows, two_checkpoint_run, capsys, size, steps):
    """The three limits fail the config, the checkpoint and a log."""
    with limit_file_size(size):
        status = main(["resume", str(two_checkpoint_run), f"steps={steps}", "--trust"])
    last = capsys.readouterr().err.splitlines()[-1]
    assert status == 2
    assert last.startswith("memrl: cannot write to")
    assert "File too large" in last
    assert last.endswith("step-000000000200")
    assert list_checkpoint_names(two_checkpoint_run) == ["step-100", "step-200"]
    assert read_csv_rows(
        memrl.resume(two_checkpoint_run, steps=300, trust=True, quiet=True)
    ) == read_csv_rows(train(f"{STUB_RUN} steps=300"))
    assert read_logged_steps(two_checkpoint_run) == [50, 100, 150, 200, 250, 300]


def test_write_error_in_summary_leaves_no_partial_file(train, tmp_path, monkeypatch):
    def fail_on_summary(path):
        if path.stem == "summary":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(files, "flush_to_disk", fail_on_summary)
    with pytest.raises(OSError, match=r"No space left on device\); its last checkpoint is .*0100$"):
        train(f"{STUB_RUN} steps=100", out=tmp_path / "run")
    assert not list((tmp_path / "run").glob("summary.*"))


def test_save_checkpoint_does_not_leak_for_new_tensor_sizes(tmp_path):
    def count_blocks_after_saving(sizes):
        parts = {"rows": [torch.ones(size).bfloat16() for size in sizes]}
        storage.save_checkpoint(tmp_path, sizes.start, parts, initial_tree=None)
        gc.collect()
        return sys.getallocatedblocks()

    before = count_blocks_after_saving(range(7000, 7300))
    assert count_blocks_after_saving(range(300)) - before < 3000  # a leak of a type for each size gives 9,000
    assert [len(rows) for rows in storage.load_latest_checkpoint(tmp_path).restore("rows", None)] == [
        *range(7000, 7300)
    ]
