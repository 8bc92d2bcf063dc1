"""Naming a few of many things in a message."""

from collections.abc import Sequence


def listing(unit: str, named: Sequence[object], more: int) -> str:
    """As in: lines 1, 2 and 70 more."""
    return f"{unit}{'s' * (len(named) + more > 1)} {', '.join(map(str, named))}" + f" and {more:,} more" * (more > 0)
