"""Where a chart's lines and ticks go. The page draws them as SVG, in its own colours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

Points = tuple[Sequence[float], Sequence[float]]
Ticks = list[tuple[float, str]]
SMALLEST_POWER = -12
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Axis:
    ticks: Ticks
    low: float
    high: float

    @classmethod
    def over(cls, values: ArrayLike, whole: bool = False) -> Axis:
        locator = MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole)
        low, high = float(np.asarray(values).min()), float(np.asarray(values).max())
        ticks = locator.tick_values(low, high if high > low else low + 1)
        return cls([(tick, f"{round(tick, 10) + 0:,.10g}") for tick in ticks], ticks[0], ticks[-1])

    @classmethod
    def named(cls, names: Sequence[object]) -> Axis:
        return cls([(place, str(name)) for place, name in enumerate(names)], -0.3, len(names) - 0.7)

    @classmethod
    def powers(cls, highest: float) -> Axis:
        powers = range(SMALLEST_POWER, int(highest) + 1, 3)
        ticks: Ticks = [(power, f"10{str(power).translate(_SUPERSCRIPTS)}" if power else "1") for power in powers]
        return cls(ticks, SMALLEST_POWER, highest + 0.5)

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x: Axis
    y: Axis
    lines: Mapping[int, Points]
    """By the entry's number."""


def line_chart(
    title: str,
    x_label: str,
    lines: Mapping[int, Points],
    names: Sequence[object] | None = None,
    in_powers: bool = False,
) -> Chart:
    """With `names`, the x values are their places."""
    if in_powers:
        lines = {
            number: (x, np.log10(np.maximum(y, 10.0**SMALLEST_POWER)).tolist()) for number, (x, y) in lines.items()
        }
    xs, ys = (np.concatenate(side) for side in zip(*lines.values(), strict=True))
    y = Axis.powers(max(0, ys.max())) if in_powers else Axis.over(ys)
    return Chart(title, x_label, Axis.named(names) if names else Axis.over([0, xs.max()], whole=True), y, lines)
