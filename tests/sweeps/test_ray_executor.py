"""Sweeps on a real single-node Ray cluster, which the tests start on loopback."""

import importlib.util
import ipaddress
import os
import secrets
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers.sweeps import (
    GYM_ARGUMENTS,
    has_exited,
    parse_arguments,
    start_process,
    start_sweep_process,
    wait_for_throttled_worker,
    wait_until,
    write_user_agent,
)

import memrl
from memrl.configuration.yaml_io import read_settings_file

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the ray extra"),
]


@pytest.fixture(scope="module")
def cluster():
    """The head node's address, and the root of the cluster's process tree."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    # The directory contains Unix sockets, whose paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray") as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        # Without this file, the head node queries cloud metadata servers, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {
            "HOME": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # otherwise Ray replaces loopback with a public route
            "RAY_USAGE_STATS_REPORT_URL": "",  # otherwise Ray reports that statistics are off
        }
        command = [
            *(sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"),
            *("--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"),
            *("--no-monitor", "--num-cpus=2", "--num-gpus=0", "--object-store-memory=80000000"),
            *("--min-worker-port=0", "--max-worker-port=0"),  # otherwise Ray tries ports on all interfaces
            f"--temp-dir={home}",
        ]
        with start_process(command, env=environment, cwd=home) as head:
            wait_until(lambda: head.poll() is not None or Path(home, "ray_current_cluster").exists())
            assert head.poll() is None
            yield f"127.0.0.1:{port}", psutil.Process(head.pid)


def assert_only_loopback_sockets(*root_processes):
    addresses = []
    for root in root_processes:
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                for connection in process.net_connections():
                    addresses += [
                        endpoint.ip for endpoint in (connection.laddr, connection.raddr) if endpoint
                    ]
    assert addresses
    assert [ip for ip in addresses if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback] == []


def test_ray_executor_resumes_killed_worker_from_uploaded_files(cluster, tmp_path, read_csv_rows):
    address, head = cluster
    arguments = write_user_agent(tmp_path)
    out = tmp_path / "out"
    (tmp_path / "throttle").touch()
    with start_sweep_process(*arguments, "checkpoint_seconds=0.2", f"out={out}", "--ray", address) as sweep:
        worker = wait_for_throttled_worker(tmp_path)
        assert_only_loopback_sockets(head, psutil.Process(sweep.pid))
        assert head in worker.parents()
        # From here on, the node has only the uploaded copies of the user's files.
        (tmp_path / "my code").rename(tmp_path / "moved")
        worker.suspend()
        (tmp_path / "throttle").unlink()
        worker.parent().kill()
        with suppress(psutil.NoSuchProcess):
            worker.kill()
        output, _ = sweep.communicate(timeout=180)
    assert sweep.returncode == 0, output
    assert "lost its worker" in output
    (tmp_path / "moved").rename(tmp_path / "my code")

    run_directory = out / "MyAgent-gym-seed0"
    settings = parse_arguments(arguments)
    assert "from step 10" in (out / "MyAgent-gym-seed0.log").read_text()
    assert read_settings_file(run_directory / "config.yaml")["agent"]["name"] == settings["agent"]
    reference_run = memrl.train(**settings, out=tmp_path / "reference", quiet=True)
    assert read_csv_rows(run_directory) == read_csv_rows(reference_run)
    assert len(read_csv_rows(run_directory)) > 10
    assert memrl.evaluate(run_directory, episodes=2, trust=True) == reference_run.evaluate(2)


def test_ray_executor_saves_active_run_and_cancels_queued_run_on_sigterm(cluster, tmp_path):
    address, _ = cluster
    arguments = write_user_agent(tmp_path)
    out = tmp_path / "out"
    (tmp_path / "throttle").touch()
    with start_sweep_process(*arguments, "seed=0,1", "cpus=2", f"out={out}", "--ray", address) as sweep:
        worker = wait_for_throttled_worker(tmp_path)
        sweep.send_signal(signal.SIGTERM)
        output, _ = sweep.communicate(timeout=120)
        assert sweep.returncode == 130, output
    assert has_exited(worker)
    assert len(list(out.glob("*/checkpoints/step-*"))) == 1
    assert len(list(out.glob("*/config.yaml"))) == 1


def test_ray_executor_rejects_request_that_no_node_satisfies(cluster, tmp_path):
    address, _ = cluster
    out = tmp_path / "out"
    with start_sweep_process(
        "agent=random", *GYM_ARGUMENTS, "gpus=1", f"out={out}", "--ray", address
    ) as sweep:
        output, _ = sweep.communicate(timeout=120)
    assert sweep.returncode == 2
    assert not out.exists()
    assert output.startswith(
        "memrl: each run requests 1 CPUs and 1 GPUs, and no node has that (2 CPUs and 0 GPUs)"
    )
