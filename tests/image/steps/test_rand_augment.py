from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import auto_augment as oracle

from catalog.core.errors import ConfigError
from catalog.image.steps import RandAugment
from tests.image.steps.batches import (
    assert_same_distribution,
    batch_of,
    levels_between,
    pictures_of,
    run,
    stream,
)

DRAWS = 6000
#: timm does this part of the scaling inside the operation.
AS_OURS = {"Desaturate": lambda share: 1 - share, "PosterizeIncreasing": lambda bits: bits.clip(0)}


def timms_draws(policy):
    """Runs timm with operations that only note their name and argument in the "image"."""
    policy = policy.removesuffix("-inc0")  # Older releases of timm take that for inc1.
    augment = oracle.rand_augment_transform(policy, {"img_mean": (0, 0, 0)})
    for operation in augment.ops:
        operation.aug_fn = lambda notes, value=None, name=operation.name, **_: [
            *notes,
            (name, value),
        ]
    return [augment([]) for _ in range(DRAWS)]


def our_draws(step, plan):
    variants = step.variants
    return [
        [(*variants[choice], value) for choice, value in zip(*row, strict=True) if choice >= 0]
        for row in zip(*plan, strict=True)
    ]


def arguments_by_name(draws):
    arguments = defaultdict(list)
    for name, *_, value in (note for notes in draws for note in notes):
        arguments[name].append(value)
    return arguments


@pytest.mark.parametrize(
    "policy",
    [
        "rand",
        "rand-m9-mstd0.5-inc1",
        "rand-m6-n3-p0.8-mstd101-inc0",
        "rand-mmax15-m12-mstd4-inc1",
        "rand-m7-n1-p1-mstd2-t3a",
        "rand-n4-p1-mstd1-t3aw",
        "rand-n5-p1.0-m4-tweights",
    ],
)
def test_operations_and_their_arguments_are_distributed_as_timms(policy):
    step = RandAugment(policy)
    ours, theirs = our_draws(step, step.draw(stream(DRAWS), (8, 8))), timms_draws(policy)
    for measure in len, lambda notes: len({note[0] for note in notes}):
        assert_same_distribution([*map(measure, ours)], [*map(measure, theirs)])
    ours, theirs = arguments_by_name(ours), arguments_by_name(theirs)
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert abs(len(ours[name]) - len(expected)) < 4.5 * np.sqrt(2 * len(expected))
        if expected[0] is not None:
            assert_same_distribution(ours[name], AS_OURS.get(name, np.array)(np.array(expected)))


@pytest.mark.parametrize("interpolation", ["bilinear", "random"])
def test_a_batch_gets_what_timm_makes_of_the_same_draws(images, interpolation):
    """A later operation can enlarge a gap of one level, so only means are bounded."""
    images, fill = images.repeat(6, 1, 1, 1), (124, 116, 104)
    step = RandAugment("rand-m9-mstd0.5-p0.9-inc1", interpolation, fill)
    plan = step.draw(stream(len(images)), images.shape[2:])

    def replay(picture, notes):
        for name, way, value in notes:
            value = int(value) if name.startswith(("Posterize", "Solarize")) else float(value)
            given = [value] if oracle.LEVEL_TO_ARG[name] else []
            resample = Image.Resampling[way.upper()]
            picture = oracle.NAME_TO_OP[name](picture, *given, resample=resample, fillcolor=fill)
        return picture

    expected = batch_of(map(replay, pictures_of(images), our_draws(step, plan)))
    means = levels_between(step.apply(images, plan), expected).mean((1, 2, 3))
    assert means.median() < 0.01
    assert means.mean() < 0.2


def test_random_interpolation_is_bilinear_or_bicubic_equally_often():
    step = RandAugment("rand-p1", "random")
    draws = our_draws(step, step.draw(stream(DRAWS), (8, 8)))
    ways = [way for notes in draws for name, way, _ in notes if name.startswith("Shear")]
    assert set(ways) == {"bilinear", "bicubic"}
    assert ways.count("bicubic") / len(ways) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("policy", ["rand-n0", "rand-p0", "rand-n0-t3aw"])
def test_a_policy_can_change_nothing(images, policy):
    assert torch.equal(run(RandAugment(policy), images, stream(len(images))), images)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("original-mstd0.5", "AutoAugment and AugMix are not offered"),
        ("", 'must be "rand"'),
        ("rand-mst0.5", 'Did you mean "mstd"'),
        ("rand-w0", "unknown key 'w'"),
        ("rand-tweight", 'Did you mean "weights"'),
        ("rand-mstdinf", 'write "mstd101"'),
        ("rand-m9-", "must be a key and a number"),
        ("rand-m9-m8", '"m" appears twice'),
        ("rand-t3a-t3aw", '"t" appears twice'),
        ("rand-n1.5", "n must be a whole number"),
        ("rand-p2", "p must be a number from 0 to 1"),
        ("rand-mmax0", "mmax must be a number from 1"),
        ("rand-n15-t3aw", "n must be at most 14"),
    ],
)
def test_a_wrong_policy_is_explained(policy, message):
    with pytest.raises(ConfigError, match=f'in the policy "{policy}", .*{message}'):
        RandAugment(policy)
