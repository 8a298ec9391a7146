"""Recipes: what happens to an image between decoding and normalising."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from catalog.config.typed import plain
from catalog.errors import ConfigError, require_choice, require_count
from catalog.image.geometry import CenterCrop, Geometry, RandomResizedCrop, Size, Stretch
from catalog.image.resize import INTERPOLATIONS


@dataclass(frozen=True)
class Recipe:
    geometry: Geometry
    interpolation: str = "bilinear"
    flip: float = 0.0  #: The probability of mirroring left to right.


def _stretch(size: Size, train: bool, *, flip: float = 0.0) -> tuple[Geometry, float]:
    return Stretch(size), flip


def _center_crop(
    size: Size, train: bool, *, resize: int | None = None, flip: float = 0.0
) -> tuple[Geometry, float]:
    return CenterCrop(size, require_count("resize", resize or max(size), max(size))), flip


def _random_resized_crop(
    size: Size,
    train: bool,
    *,
    img_scale: Sequence[float] = (0.08, 1.0),
    img_ratio: Sequence[float] = (3 / 4, 4 / 3),
    resize: int | None = None,
    flip: float = 0.5,
) -> tuple[Geometry, float]:
    crop = RandomResizedCrop(size, _range("img_scale", img_scale), _range("img_ratio", img_ratio))
    return (crop, flip) if train else _center_crop(size, train, resize=resize or max(size) + 32)


_PRESETS: dict[str, Callable[..., tuple[Geometry, float]]] = {
    "stretch": _stretch,
    "center_crop": _center_crop,
    "random_resized_crop": _random_resized_crop,
}


def build_recipe(
    name: str, *, size: Any, interpolation: str, train: bool, **settings: Any
) -> Recipe:
    """A preset. `settings` that are None keep the preset's default; evaluation never flips."""
    preset = _PRESETS[require_choice("recipe", name, _PRESETS)]
    given = {key: value for key, value in settings.items() if value is not None}
    if unused := given.keys() - (preset.__kwdefaults__ or {}).keys():
        raise ConfigError(f'the recipe "{name}" does not use {", ".join(sorted(unused))}.')
    geometry, flip = preset(_size(size), train, **given)
    if isinstance(flip, bool) or not isinstance(flip, int | float) or not 0 <= flip <= 1:
        raise ConfigError(f"flip must be a probability, such as 0.5 or 0; not {flip!r}.")
    interpolation = require_choice("interpolation", interpolation, INTERPOLATIONS)
    return Recipe(geometry, interpolation, flip if train else 0.0)


def _size(size: Any) -> Size:
    sides = plain(size)
    height, width = sides if isinstance(sides, list) and len(sides) == 2 else (size, size)
    return require_count("size", height, 1), require_count("size", width, 1)


def _range(name: str, value: Sequence[float]) -> tuple[float, float]:
    try:
        low, high = msgspec.convert(plain(value), tuple[float, float])
        if 0 < low <= high:
            return low, high
    except msgspec.ValidationError:
        pass
    raise ConfigError(f"{name} must be two positive numbers, the smaller first; not {value!r}.")
