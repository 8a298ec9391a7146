"""RandAugment (Cubuk et al., 2020), with timm's operations, policy strings and distribution."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from catalog.core.errors import ConfigError
from catalog.core.rng import KeyedRng
from catalog.core.validation import (
    MOST_REPEATS,
    plain,
    require_choice,
    require_count,
    require_number,
    require_whole,
    settle,
)
from catalog.image.geometry import Size
from catalog.image.steps.base import SKIP, Integers, Kernel, Schedule, Values, normal, run_schedule
from catalog.image.steps.color import (
    auto_contrast,
    brightness,
    contrast,
    equalize,
    invert,
    posterize,
    saturation,
    solarize,
    solarize_add,
)
from catalog.image.steps.warp import (
    TAPS,
    Sampling,
    Warp,
    gaussian_blur,
    rotate,
    sharpness,
    shear_x,
    shear_y,
    translate_x,
    translate_y,
)

#: Computes an operation's argument from two inputs: the level (magnitude / 10) and a random sign.
Scale = Callable[[Values, Values], Values]

_COMMON = (
    *("AutoContrast", "Equalize", "Invert", "SolarizeAdd"),
    *("Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel"),
)
#: Operations that `inc1` in a policy swaps for "Increasing" variants, which grow with magnitude.
_VARIED = ("Posterize", "Solarize", "Color", "Contrast", "Brightness", "Sharpness")
_THREE = ("SolarizeIncreasing", "Desaturate", "GaussianBlur")
#: The sets of operations that a policy's key `t` can name. Each maps a weight to its operations.
_SETS: dict[str, Mapping[int, tuple[str, ...]]] = {
    "3a": {1: _THREE},
    "3aw": {
        6: _THREE,
        3: ("Rotate",),
        2: ("ShearX", "ShearY"),
        1: (
            *("AutoContrast", "Equalize", "Invert", "PosterizeIncreasing", "ColorIncreasing"),
            *("ContrastIncreasing", "BrightnessIncreasing", "SharpnessIncreasing"),
        ),
    },
    "weights": {
        60: ("Rotate",),
        40: ("ShearX", "ShearY"),
        20: ("TranslateXRel", "TranslateYRel"),
        5: ("AutoContrast", "ColorIncreasing", "SharpnessIncreasing"),
        1: (
            *("Equalize", "Invert", "SolarizeAdd", "PosterizeIncreasing", "SolarizeIncreasing"),
            *("ContrastIncreasing", "BrightnessIncreasing"),
        ),
    },
}
_DEFAULTS = {"m": 10, "n": 2, "p": 0.5, "mstd": 0, "mmax": 10, "inc": 0}
_SECTION = re.compile(r"([a-z]+)([0-9]{1,20})(\.[0-9]*)?")
_UNIFORM_ABOVE = 100  # As in timm, a larger `mstd` means uniformly drawn magnitudes.
_FULL_MAGNITUDE = 10


class ColorOp(NamedTuple):
    kernel: Kernel
    scale: Scale = lambda level, sign: level


class WarpOp(NamedTuple):
    """A geometric operation, which also needs an interpolation and a fill colour."""

    warp: Warp
    scale: Scale


def _signed(most: float) -> Scale:
    return lambda level, sign: level * most * sign


def _up_to(most: int, limit: float = np.inf) -> Scale:
    return lambda level, sign: np.minimum(np.floor(level * most), limit)


def _down_from(most: int) -> Scale:
    return lambda level, sign: np.maximum(most - np.floor(level * most), 0)


def _plain_factor(level: Values, sign: Values) -> Values:
    """A colour factor that rises with the magnitude, and is 1 (no change) at magnitude five."""
    return level * 1.8 + 0.1


def _increasing_factor(level: Values, sign: Values) -> Values:
    """A colour factor that is 1 (no change) at magnitude zero, and moves up or down by `sign`."""
    return np.maximum(1 + level * 0.9 * sign, 0.1)


OPERATIONS: dict[str, ColorOp | WarpOp] = {
    "AutoContrast": ColorOp(auto_contrast),
    "Equalize": ColorOp(equalize),
    "Invert": ColorOp(invert),
    "Posterize": ColorOp(posterize, _up_to(4)),
    "PosterizeIncreasing": ColorOp(posterize, _down_from(4)),
    "Solarize": ColorOp(solarize, _up_to(256, limit=256)),
    "SolarizeIncreasing": ColorOp(solarize, _down_from(256)),
    "SolarizeAdd": ColorOp(solarize_add, _up_to(110, limit=128)),
    "Color": ColorOp(saturation, _plain_factor),
    "ColorIncreasing": ColorOp(saturation, _increasing_factor),
    "Contrast": ColorOp(contrast, _plain_factor),
    "ContrastIncreasing": ColorOp(contrast, _increasing_factor),
    "Brightness": ColorOp(brightness, _plain_factor),
    "BrightnessIncreasing": ColorOp(brightness, _increasing_factor),
    "Sharpness": ColorOp(sharpness, _plain_factor),
    "SharpnessIncreasing": ColorOp(sharpness, _increasing_factor),
    "Desaturate": ColorOp(saturation, lambda level, _: np.maximum(0.5 - 0.5 * level, 0)),
    "GaussianBlur": ColorOp(gaussian_blur, lambda level, _: np.minimum(0.1 + 1.9 * level, 2)),
    "Rotate": WarpOp(rotate, _signed(30)),
    "ShearX": WarpOp(shear_x, _signed(0.3)),
    "ShearY": WarpOp(shear_y, _signed(0.3)),
    "TranslateXRel": WarpOp(translate_x, _signed(0.45)),
    "TranslateYRel": WarpOp(translate_y, _signed(0.45)),
}


@dataclass(frozen=True)
class _Policy:
    operations: tuple[str, ...]
    #: The operations' weights, for sampling without replacement. None: uniform, with replacement.
    weights: tuple[int, ...] | None
    layers: int  #: `n`: how many operations are chosen for an image.
    p: float  #: The probability that a chosen operation is applied.
    magnitude: float  #: `m`
    deviation: float | None  #: `mstd`. None draws uniformly from zero to `magnitude`.
    ceiling: float  #: `mmax`


@lru_cache(maxsize=64)
def _parse_policy(text: str) -> _Policy:
    """Parse a policy such as "rand-m9-mstd0.5". Unlike timm, this refuses unknown sections."""
    try:
        return _build_policy(*_sections(text))
    except ConfigError as error:
        raise ConfigError(f'rand_augment: in the policy "{text:.80}", {error}') from None


def _sections(text: str) -> tuple[dict[str, float], str | None]:
    """Split a policy into its numeric settings and the name of its set of operations."""
    family, *sections = text.split("-")
    if family != "rand":
        raise ConfigError(
            'the first word must be "rand", as in "rand-m9-mstd0.5-inc1". '
            "AutoAugment and AugMix are not offered; pass timm's as `transform`."
        )
    numbers: dict[str, float] = {}
    name = None
    for section in sections:
        match = _SECTION.fullmatch(section)
        if section.startswith("t"):
            key = "t"
            repeated = name is not None
            name = require_choice("set of operations", section[1:], _SETS)
        elif match:
            key = require_choice("key", match[1], [*_DEFAULTS, "t"])
            repeated = key in numbers
            numbers[key] = float(match[2] + match[3]) if match[3] else int(match[2])
        else:
            advice = ' For uniform magnitudes, write "mstd101".' if section == "mstdinf" else ""
            raise ConfigError(f'"{section:.40}" must be a key and a number, such as "m9".{advice}')
        if repeated:
            raise ConfigError(f'the key "{key}" appears twice. Remove one.')
    return _DEFAULTS | numbers, name


def _build_policy(numbers: dict[str, float], name: str | None) -> _Policy:
    suffix = "Increasing" if require_count("inc", numbers["inc"], 0) else ""
    groups = _SETS[name] if name else {1: (*_COMMON, *(varied + suffix for varied in _VARIED))}
    weights = {operation: weight for weight, group in groups.items() for operation in group}
    weighted = len(groups) > 1
    layers = require_whole("n", numbers["n"], 0, MOST_REPEATS)
    if weighted and layers > len(weights):
        raise ConfigError(f"n must be at most {len(weights)}, as a weighted set repeats nothing.")
    return _Policy(
        operations=tuple(weights),
        weights=tuple(weights.values()) if weighted else None,
        layers=layers,
        p=require_number("p", numbers["p"], 0, 1),
        magnitude=float(numbers["m"]),
        deviation=None if numbers["mstd"] > _UNIFORM_ABOVE else numbers["mstd"],
        ceiling=require_number("mmax", numbers["mmax"], 1),
    )


@dataclass(frozen=True)
class RandAugment:
    """Apply a few randomly chosen operations to each image.

    Args:
        policy: A RandAugment policy string, as in timm.
        interpolation: For rotations, shears and translations: nearest, bilinear, bicubic, or
            random, which picks one of the last two each time.
        fill: The grey level or RGB colour, 0-255, of the area that those operations uncover.
    """

    policy: str = "rand-m9-mstd0.5-inc1"
    interpolation: str = "bilinear"
    fill: int | tuple[int, int, int] = 128
    normalized: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.policy, str):
            raise ConfigError(
                f'rand_augment: policy must be text such as "rand-m9-n2", not {self.policy!r}.'
            )
        _parse_policy(self.policy)
        interpolation = require_choice(
            "rand_augment interpolation", self.interpolation, [*TAPS, "random"]
        )
        settle(self, interpolation=interpolation, fill=_color(self.fill))

    @property
    def variants(self) -> list[tuple[str, str]]:
        """The (operation, interpolation) pairs that a schedule's choices index."""
        names = _parse_policy(self.policy).operations
        return [(name, interpolation) for name in names for interpolation in self._interpolations]

    def draw(self, rng: KeyedRng, size: Size) -> Schedule:
        policy = _parse_policy(self.policy)
        interpolation_count = len(self._interpolations)
        chosen = _choose(rng.fork("operation"), policy)
        levels = _magnitudes(rng.fork("magnitude"), policy) / _FULL_MAGNITUDE
        signs = 2.0 * rng.fork("sign").integers(2, policy.layers) - 1
        interpolation = rng.fork("interpolation").integers(interpolation_count, policy.layers)
        applied = rng.fork("applied").uniform(policy.layers) < policy.p

        choices = np.full_like(chosen, SKIP)
        arguments = np.zeros_like(levels)
        for number in np.unique(chosen[applied]):
            operation = OPERATIONS[policy.operations[number]]
            here = applied & (chosen == number)
            variant = interpolation[here] if isinstance(operation, WarpOp) else 0
            choices[here] = number * interpolation_count + variant
            arguments[here] = operation.scale(levels[here], signs[here])
        return Schedule(choices, arguments)

    def apply(self, images: Tensor, schedule: Schedule) -> Tensor:
        fill = _color(self.fill)
        kernels = [
            _kernel(name, Sampling(interpolation, fill)) for name, interpolation in self.variants
        ]
        return run_schedule(images, schedule, kernels)

    @property
    def _interpolations(self) -> tuple[str, ...]:
        return ("bilinear", "bicubic") if self.interpolation == "random" else (self.interpolation,)


def _choose(rng: KeyedRng, policy: _Policy) -> Integers:
    if policy.weights is None:
        return rng.integers(len(policy.operations), policy.layers)
    # Weighted sampling without replacement: draw an exponentially distributed number for each
    # operation, divide it by the operation's weight, and take the smallest results.
    waits = -np.log(1 - rng.uniform(len(policy.weights))) / policy.weights
    return waits.argsort(axis=1, kind="stable")[:, : policy.layers]


def _magnitudes(rng: KeyedRng, policy: _Policy) -> Values:
    if policy.deviation is None:
        magnitudes = policy.magnitude * rng.uniform(policy.layers)
    else:
        magnitudes = policy.magnitude + policy.deviation * normal(rng, policy.layers)
    return magnitudes.clip(0, policy.ceiling)


def _kernel(name: str, sampling: Sampling) -> Kernel:
    operation = OPERATIONS[name]
    if isinstance(operation, WarpOp):
        return lambda images, arguments: operation.warp(images, arguments, sampling)
    return operation.kernel


def _color(fill: object) -> tuple[int, int, int]:
    given = plain(fill)
    levels = given if isinstance(given, list) else [given] * 3
    if len(levels) == 3 and all(type(level) is int and 0 <= level <= 255 for level in levels):
        return levels[0], levels[1], levels[2]
    raise ConfigError(
        f"rand_augment: fill must be one or three whole numbers from 0 to 255, not {fill!r}."
    )
