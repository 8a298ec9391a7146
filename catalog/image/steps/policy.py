"""Reads timm's RandAugment policy strings, such as rand-m9-mstd0.5-inc1."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from catalog.errors import ConfigError, require_choice, require_count
from catalog.image.options import MOST_REPEATS, require_number, require_whole

_COMMON = (
    *("AutoContrast", "Equalize", "Invert", "SolarizeAdd"),
    *("Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel"),
)
#: Under `inc1`, variants that grow stronger with the magnitude take the place of these.
_VARIED = ("Posterize", "Solarize", "Color", "Contrast", "Brightness", "Sharpness")
_THREE = ("SolarizeIncreasing", "Desaturate", "GaussianBlur")
#: The sets of the key `t`, listed by weight.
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
_UNIFORM_ABOVE = 100


@dataclass(frozen=True)
class Policy:
    operations: tuple[str, ...]
    #: With weights, no image gets an operation twice. Without, each choice is independent.
    weights: tuple[int, ...] | None
    layers: int  #: `n`: how many operations are chosen for an image.
    p: float  #: The probability that a chosen operation is applied.
    magnitude: float  #: `m`
    deviation: float | None  #: `mstd`. None draws uniformly from zero to `magnitude`.
    ceiling: float  #: `mmax`


@lru_cache(maxsize=64)
def parse_policy(text: str) -> Policy:
    """Refuses the sections that timm would silently ignore."""
    try:
        return _policy(*_sections(text))
    except ConfigError as error:
        raise ConfigError(f'rand_augment: in the policy "{text:.80}", {error}') from None


def _sections(text: str) -> tuple[dict[str, float], str | None]:
    """The numbers by their keys, and the name of the set."""
    family, *sections = text.split("-")
    if family != "rand":
        raise ConfigError(
            'the first word must be "rand", as in "rand-m9-mstd0.5-inc1". '
            "AutoAugment and AugMix are not offered; pass timm's as `transform`."
        )
    numbers: dict[str, float] = {}
    name = None
    for section in sections:
        if section.startswith("t"):
            key, repeated = "t", name is not None
            name = require_choice("set of operations", section[1:], _SETS)
        elif match := _SECTION.fullmatch(section):
            key = require_choice("key", match[1], [*_DEFAULTS, "t"])
            repeated = key in numbers
            numbers[key] = float(match[2] + match[3]) if match[3] else int(match[2])
        else:
            advice = ' For uniform magnitudes, write "mstd101".' if section == "mstdinf" else ""
            raise ConfigError(f'"{section:.40}" must be a key and a number, such as "m9".{advice}')
        if repeated:
            raise ConfigError(f'the key "{key}" appears twice. Remove one.')
    return _DEFAULTS | numbers, name


def _policy(numbers: dict[str, float], name: str | None) -> Policy:
    suffix = "Increasing" if require_count("inc", numbers["inc"], 0) else ""
    groups = _SETS[name] if name else {1: (*_COMMON, *(varied + suffix for varied in _VARIED))}
    weights = {operation: weight for weight, group in groups.items() for operation in group}
    weighted, layers = len(groups) > 1, require_whole("n", numbers["n"], 0, MOST_REPEATS)
    if weighted and layers > len(weights):
        raise ConfigError(f"n must be at most {len(weights)}, as a weighted set repeats nothing.")
    return Policy(
        operations=tuple(weights),
        weights=tuple(weights.values()) if weighted else None,
        layers=layers,
        p=require_number("p", numbers["p"], 0, 1),
        magnitude=float(numbers["m"]),
        deviation=None if numbers["mstd"] > _UNIFORM_ABOVE else numbers["mstd"],
        ceiling=require_number("mmax", numbers["mmax"], 1),
    )
