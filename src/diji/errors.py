"""The error that diji raises for a mistake that its user can put right."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class DijiError(ValueError):
    """Bad input, a bad setting or a model that cannot be used. The message names the cause and the remedy."""


class DivergedError(DijiError):
    """Training has met a loss that is not finite."""


def describe_invalid(error: ValidationError) -> str:
    """Pydantic's first complaint, on one line."""
    first = error.errors()[0]
    if not first["loc"]:
        return first["msg"].removeprefix("Value error, ")
    return f"{first['loc'][0]}={first['input']!r}: {first['msg'].lower()}"
