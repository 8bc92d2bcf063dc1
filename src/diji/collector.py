"""Python's garbage collector, while thousands of sentences are in flight."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_OBJECTS = 50_000
"""Between two collections. At Python's default, walking the living ones is a sixth of a small model's time."""


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Does nothing inside another such block, in any thread, or where the program has turned collection off."""
    young, *older = gc.get_threshold()
    if raises := 0 < young < YOUNG_OBJECTS:
        gc.set_threshold(YOUNG_OBJECTS, *older)
    try:
        yield
    finally:
        if raises:
            gc.set_threshold(young, *older)
