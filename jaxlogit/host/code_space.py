"""Keeping the compiled code of a long process bounded.

XLA maps every CPU kernel separately, and aborts the process when Linux's memory mappings run out. That takes only
about eighty robust fits of different shapes.
"""

import sys
from pathlib import Path

_MOST_PROGRAMS = 200  # Several times what one analysis compiles. Each holds a few megabytes.


def crowded(programs: int) -> bool:
    """Whether so many `programs` are too many, or the process uses over half of the mappings that it may have."""
    limit = Path("/proc/sys/vm/max_map_count")
    if programs > _MOST_PROGRAMS or sys.platform != "linux" or not limit.exists():
        return programs > _MOST_PROGRAMS
    return 2 * Path("/proc/self/maps").read_bytes().count(b"\n") > int(limit.read_text())


class Ledger:
    """Counts the programs that were traced since the code was last released."""

    def __init__(self) -> None:
        self.programs = self._checked = 0

    def must_release(self) -> bool:
        """Reading the mappings takes milliseconds, so they are read only after a new program."""
        if self.programs == self._checked:
            return False
        full = crowded(self.programs)
        self.programs = self._checked = 0 if full else self.programs
        return full
