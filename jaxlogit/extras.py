"""Optional dependencies."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def requiring_extra(extra: str, packages: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that a missing one says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of jaxlogit needs its '{extra}' extra. Install it with: pip install {packages}", name=error.name
        ) from error
