#!/usr/bin/env python3
"""Draws docs/recipes.png: one image of a split under every recipe. draw_recipes.py [NAME] [OUT]"""

import sys

import torch
from torch.nn.functional import interpolate

import catalog
from catalog.image.normalize import IMAGENET
from catalog.image.presets import PRESETS
from catalog.image.sheet import contact_sheet

_DRAWS = 5


def main(name: str = "demo_val", out: str = "docs/recipes.png") -> None:
    record = catalog.get(name)[0]
    mean, std = torch.tensor(IMAGENET)[..., None, None]
    rows: list[tuple[str, int | None]] = [*((recipe, None) for recipe in PRESETS), ("cifar", 16)]
    images, labels = [], []
    for row, (recipe, cutout) in enumerate(rows):
        for draw in range(_DRAWS + 1):
            options = {"recipe": recipe, "cutout": cutout, "normalize": IMAGENET}
            image = catalog.build_mapper(name, train=draw > 0, **options)(record, 100 * row + draw)[
                "image"
            ]
            pixels = ((image * std + mean) * 255).clamp(0, 255).byte()
            images.append(interpolate(pixels[None], (112, 112), mode="nearest-exact")[0])
            labels.append(
                f"{recipe}{' cutout=16' * bool(cutout)}, {'training' if draw else 'evaluation'}"
            )
    contact_sheet(torch.stack(images), labels, columns=2 * _DRAWS + 2, cell=112).save(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
