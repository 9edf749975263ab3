"""The folder in which compiled programs are kept between processes. Each is one file, which is known by a name.

The store is only a saving of time. A file that is missing, damaged or untrusted counts as absent, and a failure to
write is ignored, so the worst that can happen is a fresh compilation.

A program is executable code. So the store is used only if it belongs to the user, and no other user can write to it.
"""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple
lazy import fcntl  # Lazy, since Windows has none.

VARIABLE = "JAXLOGIT_CACHE"  # The environment variable that names the folder.
_OFF = ("off", "0", "")  # These values of the variable turn the store off.
_MOST_BYTES = 2**30  # Room for a few hundred programs, which take 0.3 to 8 MB each.
# In seconds. It is longer than any compilation, so a process that holds a lock for longer has probably been suspended.
_LONGEST_WAIT = 120
_POLL_INTERVAL = 0.05  # In seconds. It is short beside a compilation.
_OWN_FILE = re.compile(r"[0-9a-f]{64}\..*(program|lock|partial)")  # The user may name a folder that holds other files.


def _is_private(status: os.stat_result) -> bool:
    """Return whether a file or a folder belongs to this user, and nobody else may write to it."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, contents: bytes) -> bytes:
    """Return the bytes with which a file begins. They cover its name too, so that no program passes for another."""
    return hashlib.sha256(name.encode() + contents).digest()


def open_store() -> ProgramStore | None:
    """Return the store, after making its folder if need be, or None if it is turned off or cannot be trusted."""
    chosen = os.environ.get(VARIABLE)
    if os.name != "posix" or (chosen is not None and chosen.lower() in _OFF):
        return None  # On Windows, a folder's mode does not say who can write to it.
    cache_home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    try:
        folder = Path(chosen or f"{cache_home}/jaxlogit").expanduser()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return ProgramStore(folder) if _is_private(folder.stat()) else None
    except OSError, RuntimeError:  # The second means that the user has no home folder.
        return None


class ProgramStore(NamedTuple):
    """A trusted folder of programs. A name is a SHA-256 hash in hexadecimal digits."""

    folder: Path

    def read(self, name: str) -> bytes | None:
        """Return what was written under this name, or None if there is no sound and trusted file."""
        path = self.folder / f"{name}.program"
        try:
            with path.open("rb") as file:
                if not _is_private(os.fstat(file.fileno())):
                    return None
                checksum = file.read(hashlib.sha256().digest_size)
                contents = file.read()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # The files that have gone unused for longest are deleted first.
        return contents if checksum == _checksum(name, contents) else None

    def write(self, name: str, contents: bytes) -> None:
        """Store the contents under this name, if the disk allows. No reader ever sees half of a file."""
        with (
            contextlib.suppress(OSError),
            tempfile.NamedTemporaryFile(
                dir=self.folder, prefix=f"{name}.", suffix=".partial", delete_on_close=False
            ) as file,
        ):
            file.write(_checksum(name, contents) + contents)
            file.close()
            Path(file.name).replace(self.folder / f"{name}.program")
            self._delete_oldest()

    def _delete_oldest(self) -> None:
        """Delete the files that have gone unused for longest, until the rest take at most `_MOST_BYTES`."""
        files = {path: path.stat() for path in self.folder.iterdir() if _OWN_FILE.fullmatch(path.name)}
        total = 0
        for path in sorted(files, key=lambda path: files[path].st_mtime, reverse=True):
            total += files[path].st_size
            if total > _MOST_BYTES:
                path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Wait until no other process is compiling this program, and make the others wait until the block ends.

        The lock only saves work. If it cannot be had, the block runs without it.
        """
        path = self.folder / f"{name}.lock"
        with contextlib.ExitStack() as cleanup:
            with contextlib.suppress(OSError):
                file = cleanup.enter_context(path.open("ab"))
                _wait_for_lock(file)
                cleanup.callback(_release, file, path)
            yield


def _wait_for_lock(file: BinaryIO) -> None:
    """Lock a file, or raise `TimeoutError`. The system releases the lock if its process dies."""
    deadline = time.monotonic() + _LONGEST_WAIT
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_POLL_INTERVAL)
    raise TimeoutError


def _release(file: BinaryIO, path: Path) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if a forked process has the file open too.
        path.unlink()
