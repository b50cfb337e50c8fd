"""The cores and memory available to this process, within the limits of a container or a batch system."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_ROOT = Path("/")
# For cgroup v2, then v1.
_CPU_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
_MEMORY_LIMIT_FILES_AND_USAGE_KEYS = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))


def count_available_cores(root: Path = _ROOT) -> int:
    """Return the number of cores within the CPU affinity and the cgroup quotas, and at least 1."""
    limits = [os.process_cpu_count() or 1]
    for cgroup in _list_cgroups(root, "cpu"):
        for file_names in _CPU_QUOTA_FILES:
            with suppress(OSError, ValueError):  # no such file, or the quota is "max"
                quota, period = (
                    int(word) for name in file_names for word in (cgroup / name).read_text().split()
                )
                if quota > 0:
                    limits.append(quota // period)
    return max(min(limits), 1)


def get_available_memory(root: Path = _ROOT) -> int:
    """Return the bytes that this process can still allocate, within the cgroup limits."""
    limits = [psutil.virtual_memory().available]
    for cgroup in _list_cgroups(root, "memory"):
        for limit_file, usage_key in _MEMORY_LIMIT_FILES_AND_USAGE_KEYS:
            with suppress(OSError, ValueError):
                # The cgroup's total usage would include the page cache, which is reclaimable.
                usage = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
                limits.append(int((cgroup / limit_file).read_text()) - int(usage.get(usage_key, 0)))
    return max(min(limits), 0)


def get_process_memory(process: psutil.Process) -> int:
    """Return the private resident bytes of a process and its descendants."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                info = member.memory_info()
                total += info.rss - getattr(info, "shared", 0)
    return total


def _list_cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, since the limits of each apply."""
    membership_file = root / "proc/self/cgroup"
    if not membership_file.exists():
        return
    for line in membership_file.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup = Path(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            yield from (mount / directory for directory in (cgroup, *cgroup.parents))
