"""From each round's measurements to the published figures.

A speed is the median over the rounds, and a ratio is one published speed over another, so that a
reader can check it. Its range is that of the same ratio within each round, and always contains it.
"""

import statistics
from collections.abc import Sequence
from typing import Any

Measured = dict[str, Any]  #: One contestant's answer in one round.

#: The beside job's shares, each with the measurements that it divides.
_SHARES = {
    "loader_keeps": ("beside_python", "images_per_second"),
    "step_keeps": ("steps_beside", "steps_alone"),
}


def summarize(rounds: Sequence[Measured], **others: Sequence[Measured]) -> dict[str, Any]:
    """One contestant's figures, with a ratio to each of `others` under its keyword.

    A contestant that failed in any round has no figures, and nobody has a ratio to it.
    """
    for measured in rounds:
        if "absent" in measured:
            return measured
    row = medians(rounds) | {"rounds": list(rounds)}
    for key, other in others.items():
        if other and not any("absent" in measured for measured in other):
            speeds = _column(rounds, "images_per_second")
            row |= _ratio(key, speeds, _column(other, "images_per_second"))
    for key, (part, whole) in _SHARES.items():
        if part in row:
            row |= _ratio(key, _column(rounds, part), _column(rounds, whole))
    return row


def medians(rounds: Sequence[Measured]) -> dict[str, Any]:
    """The median of each measurement, or nothing if the contestant failed in any round."""
    if any("absent" in measured for measured in rounds):
        return {}
    return {key: statistics.median(_column(rounds, key)) for key in rounds[0]}


def _ratio(key: str, above: list[float], below: list[float]) -> dict[str, Any]:
    each = [top / bottom for top, bottom in zip(above, below, strict=True)]
    ratio = statistics.median(above) / statistics.median(below)
    return {key: ratio, f"{key}_range": [min(each), max(each)]}


def _column(rounds: Sequence[Measured], key: str) -> list[float]:
    return [measured[key] for measured in rounds]
