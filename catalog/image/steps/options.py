"""Checks the options of steps."""

import math
from numbers import Real

from catalog.config.typed import plain
from catalog.errors import ConfigError, require_count
from catalog.image.geometry import Size

Range = tuple[float, float]


def settle(step: object, **options: object) -> None:
    """Store checked options in a frozen step. Lists become tuples, so that it stays hashable."""
    for name, value in options.items():
        object.__setattr__(step, name, value)


def require_number(name: str, value: object, least: float, most: float = math.inf) -> float:
    if _is_within(value, least, most):
        return float(plain(value))
    raise ConfigError(f"{name} must be a number {_limits(least, most)}, not {value!r}.")


def require_range(name: str, value: object, least: float, most: float = math.inf) -> Range:
    match plain(value):
        case [low, high] if _is_within(low, least, most) and _is_within(high, low, most):
            return float(low), float(high)
    raise ConfigError(
        f"{name} must be two numbers {_limits(least, most)}, the smaller first; not {value!r}."
    )


def require_size(name: str, value: object) -> Size:
    match plain(value):
        case [height, width]:
            return require_count(name, height, 1), require_count(name, width, 1)
        case list():
            raise ConfigError(f"{name} must be one number or [height, width], not {value!r}.")
    side = require_count(name, value, 1)
    return side, side


def _is_within(value: object, least: float, most: float) -> bool:
    if isinstance(value, bool) or not isinstance(value, Real):
        return False
    return math.isfinite(value) and least <= float(value) <= most


def _limits(least: float, most: float) -> str:
    return f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
