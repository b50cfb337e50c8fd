import os
import sys

import pytest

from memrl.utils.system_resources import count_available_cores, get_available_memory

CGROUP_V2_FILES = {
    "proc/self/cgroup": "0::/batch/job\n",
    "sys/fs/cgroup/batch/job/cpu.max": "max 100000\n",
    "sys/fs/cgroup/batch/cpu.max": "350000 100000\n",
    "sys/fs/cgroup/batch/job/memory.max": "5000\n",
    "sys/fs/cgroup/batch/job/memory.stat": "anon 1000\nfile 3000\n",
}
CGROUP_V1_FILES = {
    "proc/self/cgroup": "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
    "sys/fs/cgroup/memory/memory.stat": "cache 3000\ntotal_rss 1000\n",
}


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups exist only on Linux")
@pytest.mark.parametrize("files", [CGROUP_V2_FILES, CGROUP_V1_FILES], ids=["v2", "v1"])
def test_system_resources_respect_cgroup_limits(tmp_path, monkeypatch, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8))
    assert count_available_cores(tmp_path) == 8
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert count_available_cores(tmp_path) == 3
    assert get_available_memory(tmp_path) == 4000
