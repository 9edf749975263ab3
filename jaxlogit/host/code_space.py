"""Keeping compiled code within Linux's limit on a process's memory mappings.

XLA maps every CPU kernel separately and aborts the process when the mappings run out, which takes
only about eighty robust fits of different shapes.
"""

import sys
from pathlib import Path


def crowded() -> bool:
    """Whether the process uses more than half of the mappings that it may have."""
    limit = Path("/proc/sys/vm/max_map_count")
    if sys.platform != "linux" or not limit.exists():
        return False
    return 2 * Path("/proc/self/maps").read_bytes().count(b"\n") > int(limit.read_text())
