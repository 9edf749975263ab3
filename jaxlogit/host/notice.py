"""Telling a user at a terminal that a long wait is a compilation."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_PATIENCE = 2  # In seconds. A shorter wait needs no explanation.
_NOTICE = "jaxlogit is compiling..."


def _is_terminal(stream: Any) -> bool:
    """Return whether a stream is a terminal. It may be None or closed, or a user's object that can only write."""
    try:
        return stream.isatty()
    except AttributeError, ValueError:
        return False


@contextlib.contextmanager
def notice_if_slow() -> Iterator[None]:
    """If the block takes long and errors go to a terminal, say there that it is compiling, until it ends."""
    terminal = sys.stderr
    if not _is_terminal(terminal):
        yield
        return
    shown = threading.Event()

    def show() -> None:
        print(_NOTICE, end="", file=terminal, flush=True)
        shown.set()

    timer = threading.Timer(_PATIENCE, show)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if shown.is_set():
            print(f"\r{' ' * len(_NOTICE)}\r", end="", file=terminal, flush=True)


def with_notice_at_first(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the same function, but with `notice_if_slow` around its first call."""
    is_first = True

    def call(*args: Any) -> Any:
        nonlocal is_first
        with notice_if_slow() if is_first else contextlib.nullcontext():
            is_first = False
            return function(*args)

    return call
