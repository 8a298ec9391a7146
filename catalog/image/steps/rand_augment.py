"""RandAugment (Cubuk et al., 2020), distributed as timm's."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from catalog.config.typed import plain
from catalog.errors import ConfigError, require_choice
from catalog.image.geometry import Size
from catalog.image.options import settle
from catalog.image.steps.kernels.dispatch import SKIP, Kernel, Schedule, run_schedule
from catalog.image.steps.kernels.tensors import Integers, Values
from catalog.image.steps.kernels.warp import TAPS, Sampling
from catalog.image.steps.normal import normal
from catalog.image.steps.operations import OPERATIONS, Move
from catalog.image.steps.policy import Policy, parse_policy
from catalog.rng import Stream

_FULL_MAGNITUDE = 10


@dataclass(frozen=True)
class RandAugment:
    """Apply a few randomly chosen operations to each image, as one of timm's policies says.

    Rotations, shears and translations use `interpolation` (nearest, bilinear, bicubic, or random
    for either of the last two), and `fill` what they uncover: a grey level or an RGB colour, 0-255.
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
        parse_policy(self.policy)
        interpolation = require_choice(
            "rand_augment interpolation", self.interpolation, [*TAPS, "random"]
        )
        settle(self, interpolation=interpolation, fill=_color(self.fill))

    @property
    def variants(self) -> list[tuple[str, str]]:
        """What the choices in a schedule stand for: an operation's name, and an interpolation."""
        names = parse_policy(self.policy).operations
        return [(name, interpolation) for name in names for interpolation in self._interpolations]

    def draw(self, rng: Stream, size: Size) -> Schedule:
        policy, ways = parse_policy(self.policy), len(self._interpolations)
        chosen = _choose(rng.fork("operation"), policy)
        levels = _magnitudes(rng.fork("magnitude"), policy) / _FULL_MAGNITUDE
        signs = 2.0 * rng.fork("sign").integers(2, policy.layers) - 1
        way = rng.fork("interpolation").integers(ways, policy.layers)
        applied = rng.fork("applied").uniform(policy.layers) < policy.p

        choices, arguments = np.full_like(chosen, SKIP), np.zeros_like(levels)
        for number in np.unique(chosen[applied]):
            operation, here = OPERATIONS[policy.operations[number]], applied & (chosen == number)
            choices[here] = number * ways + (way[here] if isinstance(operation, Move) else 0)
            arguments[here] = operation.scale(levels[here], signs[here])
        return Schedule(choices, arguments)

    def apply(self, images: Tensor, schedule: Schedule) -> Tensor:
        fill = _color(self.fill)
        kernels = [_kernel(name, Sampling(way, fill)) for name, way in self.variants]
        return run_schedule(images, schedule, kernels)

    @property
    def _interpolations(self) -> tuple[str, ...]:
        return ("bilinear", "bicubic") if self.interpolation == "random" else (self.interpolation,)


def _choose(rng: Stream, policy: Policy) -> Integers:
    if policy.weights is None:
        return rng.integers(len(policy.operations), policy.layers)
    # Exponential waiting times finish in the order of weighted draws without replacement.
    waits = -np.log(1 - rng.uniform(len(policy.weights))) / policy.weights
    return waits.argsort(axis=1, kind="stable")[:, : policy.layers]


def _magnitudes(rng: Stream, policy: Policy) -> Values:
    if policy.deviation is None:
        magnitudes = policy.magnitude * rng.uniform(policy.layers)
    else:
        magnitudes = policy.magnitude + policy.deviation * normal(rng, policy.layers)
    return magnitudes.clip(0, policy.ceiling)


def _kernel(name: str, sampling: Sampling) -> Kernel:
    operation = OPERATIONS[name]
    if isinstance(operation, Move):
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
