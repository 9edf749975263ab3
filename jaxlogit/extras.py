"""A helpful error for a missing optional dependency, which is installed with one of the package's extras."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def requiring_extra(extra: str, packages: str) -> Iterator[None]:
    """Make an import that fails within this block say how to install what is missing.

    The imports in the block must not be lazy, or they would fail only after it has ended.

    Args:
        extra: The name of the extra that the imports belong to.
        packages: What the message should tell the user to pass to `pip install`.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of jaxlogit needs its '{extra}' extra. Install it with: pip install {packages}", name=error.name
        ) from error
