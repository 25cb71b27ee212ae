"""How many cores this process may use."""

import math
import os
import sys
from pathlib import Path


def cpu_count() -> int:
    """The least of the affinity, a container's quota and OMP_NUM_THREADS."""
    limits = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        limits.append(int(wanted))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # no cgroup, or a quota of "max"
        pass
    return max(1, min(limits))
