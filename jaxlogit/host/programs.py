"""Keeping the compiled code of a long process bounded.

XLA maps every CPU kernel separately, and aborts the process when Linux's memory mappings run out. That takes only
about eighty robust fits of different shapes.
"""

import math
import sys
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

_MOST_PROGRAMS = 200  # Several times what one analysis compiles. Each holds a few megabytes.
_SHARE = 0.75  # Of the mappings. Under Linux's usual limit, the rest holds four of the largest programs.
# In seconds. Reading the mappings takes milliseconds, and a second of compiling uses few of them.
_CHECK_INTERVAL = 1


def is_crowded(programs: int) -> bool:
    """Whether so many `programs` are too many, or the process uses most of the mappings that it may have."""
    limit = Path("/proc/sys/vm/max_map_count")
    if programs > _MOST_PROGRAMS or sys.platform != "linux" or not limit.exists():
        return programs > _MOST_PROGRAMS
    return Path("/proc/self/maps").read_bytes().count(b"\n") > _SHARE * int(limit.read_text())


class Programs:
    """The programs in the order of their last use. When there are too many, the older half goes."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Callable[..., Any]] = {}
        self._last_check = -math.inf

    def get(
        self, key: Hashable, make: Callable[[], Callable[..., Any]], *, may_grow: bool = False
    ) -> Callable[..., Any]:
        """Return the program for a key, from `make` if there is none.

        A program `may_grow` under a transformation, where JAX compiles it again for each size of a batch.
        """
        is_due = may_grow and time.monotonic() - self._last_check > _CHECK_INTERVAL
        if is_due or key not in self._by_key:
            self._make_room()
        program = self._by_key.pop(key, None) or make()
        self._by_key[key] = program
        return program

    def _make_room(self) -> None:
        self._last_check = time.monotonic()
        if is_crowded(len(self._by_key)):
            self._by_key = dict(list(self._by_key.items())[(len(self._by_key) + 1) // 2 :])
