"""Keeping the compiled code of a long process bounded.

XLA maps every CPU kernel separately, and aborts the process when Linux's memory mappings run out. That takes only
about eighty robust fits of different shapes.
"""

import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

_MOST_PROGRAMS = 200  # Several times what one analysis compiles. Each holds a few megabytes.
_SHARE = 0.75  # Of the mappings. Under Linux's usual limit, the rest holds four of the largest programs.


def crowded(programs: int) -> bool:
    """Whether so many `programs` are too many, or the process uses most of the mappings that it may have."""
    limit = Path("/proc/sys/vm/max_map_count")
    if programs > _MOST_PROGRAMS or sys.platform != "linux" or not limit.exists():
        return programs > _MOST_PROGRAMS
    return Path("/proc/self/maps").read_bytes().count(b"\n") > _SHARE * int(limit.read_text())


class Programs:
    """The programs in the order of their last use. When there are too many, the older half goes."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Callable[..., Any]] = {}

    def get(self, key: Hashable, make: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
        program = self._by_key.pop(key, None)
        if program is None:
            self._make_room()  # Reading the mappings takes milliseconds, so only a new program does it.
            program = make()
        self._by_key[key] = program
        return program

    def _make_room(self) -> None:
        if crowded(len(self._by_key)):
            self._by_key = dict(list(self._by_key.items())[(len(self._by_key) + 1) // 2 :])
