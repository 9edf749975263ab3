"""A cache of compiled programs that keeps their number bounded in a long process.

A program here is a jitted function, whose compiled code is released when nothing refers to it any more. XLA
makes a separate memory mapping for every CPU kernel in a program, and aborts the process when Linux allows no more
mappings. Without a bound, about eighty robust fits of different shapes would be enough for that.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

_MOST_PROGRAMS = 200  # Several times what one analysis compiles. Each holds a few megabytes.
_MOST_SHARE_OF_MAPPINGS = 0.75  # Under Linux's usual limit, the rest holds four of the largest programs.
_CHECK_INTERVAL = 1  # In seconds. Counting the mappings takes milliseconds, and a second of compiling uses few of them.


def is_crowded(programs: int) -> bool:
    """Return whether so many programs are too many, or the process uses most of the mappings that it may have."""
    if programs > _MOST_PROGRAMS:
        return True
    limit_file = Path("/proc/sys/vm/max_map_count")
    if sys.platform != "linux" or not limit_file.exists():
        return False
    mappings = Path("/proc/self/maps").read_bytes().count(b"\n")
    return mappings > _MOST_SHARE_OF_MAPPINGS * int(limit_file.read_text())


class Programs:
    """The cache. When it is crowded, it drops the half of its programs that have gone unused for longest."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Callable[..., Any]] = {}  # In the order of their last use.
        self._last_check = -math.inf
        self._lock = threading.Lock()  # With it, threads that ask for the same program get the same one.

    def get(
        self, key: Hashable, make: Callable[[], Callable[..., Any]], *, may_grow: bool = False
    ) -> Callable[..., Any]:
        """Return the program for a key.

        Args:
            key: All that the program depends on.
            make: Returns the program, if the cache does not have it.
            may_grow: Whether a call of a cached program may compile more code. That is so under a transformation, where
                JAX compiles it again for each size of a batch. The cache is then checked from time to time, and not
                only when a program is added.
        """
        with self._lock:
            check_is_due = may_grow and time.monotonic() - self._last_check > _CHECK_INTERVAL
            if check_is_due or key not in self._by_key:
                self._make_room()
            program = self._by_key.pop(key, None) or make()
            self._by_key[key] = program  # Inserting it again moves it to the end.
        return program

    def _make_room(self) -> None:
        self._last_check = time.monotonic()
        if is_crowded(len(self._by_key)):
            oldest_first = list(self._by_key.items())
            dropped = math.ceil(len(oldest_first) / 2)
            self._by_key = dict(oldest_first[dropped:])
