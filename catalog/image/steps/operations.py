"""RandAugment's operations under timm's names: what each does, and how strongly at a magnitude."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from catalog.image.steps.kernels import color, filters, tone, warp
from catalog.image.steps.kernels.dispatch import Kernel
from catalog.image.steps.kernels.tensors import Values

#: A kernel's argument, from the magnitude over ten and a random sign.
Scale = Callable[[Values, Values], Values]


class Recolor(NamedTuple):
    kernel: Kernel
    scale: Scale = lambda level, sign: level


class Move(NamedTuple):
    """An operation that also needs an interpolation and a fill colour."""

    warp: warp.Warp
    scale: Scale


def _either_way(most: float) -> Scale:
    return lambda level, sign: level * most * sign


def _up_to(most: int, limit: float = np.inf) -> Scale:
    return lambda level, sign: np.minimum(np.floor(level * most), limit)


def _down_from(most: int) -> Scale:
    return lambda level, sign: np.maximum(most - np.floor(level * most), 0)


def _rising_factor(level: Values, sign: Values) -> Values:
    """No change at magnitude five."""
    return level * 1.8 + 0.1


def _straying_factor(level: Values, sign: Values) -> Values:
    """No change at magnitude zero."""
    return np.maximum(1 + level * 0.9 * sign, 0.1)


OPERATIONS: dict[str, Recolor | Move] = {
    "AutoContrast": Recolor(tone.auto_contrast),
    "Equalize": Recolor(tone.equalize),
    "Invert": Recolor(tone.invert),
    "Posterize": Recolor(tone.posterize, _up_to(4)),
    "PosterizeIncreasing": Recolor(tone.posterize, _down_from(4)),
    "Solarize": Recolor(tone.solarize, _up_to(256, limit=256)),
    "SolarizeIncreasing": Recolor(tone.solarize, _down_from(256)),
    "SolarizeAdd": Recolor(tone.solarize_add, _up_to(110, limit=128)),
    "Color": Recolor(color.saturation, _rising_factor),
    "ColorIncreasing": Recolor(color.saturation, _straying_factor),
    "Contrast": Recolor(color.contrast, _rising_factor),
    "ContrastIncreasing": Recolor(color.contrast, _straying_factor),
    "Brightness": Recolor(color.brightness, _rising_factor),
    "BrightnessIncreasing": Recolor(color.brightness, _straying_factor),
    "Sharpness": Recolor(filters.sharpness, _rising_factor),
    "SharpnessIncreasing": Recolor(filters.sharpness, _straying_factor),
    "Desaturate": Recolor(color.saturation, lambda level, _: np.maximum(0.5 - 0.5 * level, 0)),
    "GaussianBlur": Recolor(
        filters.gaussian_blur, lambda level, _: np.minimum(0.1 + 1.9 * level, 2)
    ),
    "Rotate": Move(warp.rotate, _either_way(30)),
    "ShearX": Move(warp.shear_x, _either_way(0.3)),
    "ShearY": Move(warp.shear_y, _either_way(0.3)),
    "TranslateXRel": Move(warp.translate_x, _either_way(0.45)),
    "TranslateYRel": Move(warp.translate_y, _either_way(0.45)),
}
