"""Checks the options of recipes and steps."""

from catalog.config.schema import plain
from catalog.core.errors import ConfigError, require_count
from catalog.image.geometry import Size

Range = tuple[float, float]

# Far above any real use. Past these, a typing error would exhaust the memory or overflow a float.
MOST_SIDE = 16_384
MOST_REPEATS = 100
MOST_FACTOR = 1000


def settle(step: object, **options: object) -> None:
    """Store checked options in a frozen step. Lists become tuples, so that it stays hashable."""
    for name, value in options.items():
        object.__setattr__(step, name, value)


def require_number(name: str, value: object, least: float, most: float = MOST_FACTOR) -> float:
    if _is_within(number := plain(value), least, most):
        return float(number)
    raise ConfigError(f"{name} must be a number from {least:g} to {most:g}, not {value!r:.60}.")


def require_range(name: str, value: object, least: float, most: float = MOST_FACTOR) -> Range:
    match plain(value):
        case [low, high] if _is_within(low, least, most) and _is_within(high, low, most):
            return float(low), float(high)
    raise ConfigError(
        f"{name} must be two numbers from {least:g} to {most:g}, the smaller first; "
        f"not {value!r:.60}."
    )


def require_whole(name: str, value: object, least: int, most: int = MOST_SIDE) -> int:
    if (count := require_count(name, plain(value), least)) > most:
        raise ConfigError(f"{name} must be at most {most:,}, not {value!r:.60}.")
    return count


def require_size(name: str, value: object) -> Size:
    match plain(value):
        case [height, width]:
            return require_whole(name, height, 1), require_whole(name, width, 1)
        case list():
            raise ConfigError(f"{name} must be one number or [height, width], not {value!r}.")
    side = require_whole(name, value, 1)
    return side, side


def _is_within(value: object, least: float, most: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and least <= value <= most
