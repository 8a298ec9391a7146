"""Sizes, lengths and class balance, as plain data."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from catalog.checking.comparisons import readable
from catalog.checking.contents import FEATURES, IMAGE
from catalog.checking.scan import Scan
from catalog.checking.tokens import Ruler
from catalog.registry.access import metadata

_SIDES = {
    "images": (IMAGE, {"width": "width", "height": "height"}),
    "features": (FEATURES, {"frames": "height", "width": "width"}),
}


def summarise(scan: Scan, ruler: Ruler | None) -> dict[str, Any]:
    """Has a key only for what the dataset holds."""
    summary: dict[str, Any] = {}
    contents = scan.contents[readable(scan)]
    for key, (medium, sides) in _SIDES.items():
        if len(own := contents[contents["medium"] == medium]):
            spreads = {
                name: _spread(*np.unique(own[side], return_counts=True))
                for name, side in sides.items()
            }
            summary[key] = {"count": len(own)} | spreads
    if words := scan.tallies.words:
        summary["texts"] = {"count": words.total(), "words": _spread_of(words)}
        if ruler and (tokens := scan.tallies.tokens):
            summary["texts"] |= {"tokens": _spread_of(tokens), "token_limit": ruler.limit}
    if scan.tallies.classes:
        summary["classes"] = _balance(scan.records.name, scan.tallies.classes)
    return summary


def _balance(name: str, counts: Counter[int]) -> dict[str, Any]:
    declared = getattr(metadata(name), "num_classes", None)
    return {
        "count": len(counts),
        "declared": declared,
        "records": _spread_of(Counter(counts.values())),
        "by_id": {str(label): counts[label] for label in sorted(counts)},
    }


def _spread_of(counts: Counter[int]) -> dict[str, int]:
    return _spread(*zip(*sorted(counts.items()), strict=True))


def _spread(values: ArrayLike, counts: ArrayLike) -> dict[str, int]:
    """Of rising `values` that occur `counts` times. Every figure is one of the values."""
    below = np.cumsum(counts)
    shares = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}
    return {
        name: int(np.asarray(values)[below.searchsorted(share * below[-1])])
        for name, share in shares.items()
    }
