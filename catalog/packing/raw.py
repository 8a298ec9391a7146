"""Decides which pixels `--raw` stores, and how the packed entry is to map them."""

import inspect
import logging
from dataclasses import replace
from typing import Any

from catalog.build import mapper_options
from catalog.config.entry import Entry
from catalog.errors import require_choice
from catalog.image.geometry import is_identity
from catalog.image.normalize import build_normalize
from catalog.image.recipes import Recipe, build_recipe
from catalog.plugins import MAPPERS

_log = logging.getLogger("catalog")
#: The options that decide the geometry.
_SHAPING = ("recipe", "size", "interpolation", "resize")
#: The options that only a recipe with a crop uses.
_CROPPING = {"resize", "img_scale", "img_ratio", "color_jitter", "auto_augment"}
_ERASING = {"re_prob", "re_mode", "re_count"}


def plan_raw(entry: Entry, size: int | None, recipe: str | None) -> tuple[Recipe, dict[str, Any]]:
    """The recipe to store by (by default the entry's for evaluation), and mapper options."""
    mapper = entry.mapper | ({"size": size} if size else {})
    own = _defaults(entry) | {key: mapper[key] for key in _SHAPING if key in mapper}
    used = _recipe(own, train=entry.role == "train")
    if recipe:
        own |= {"recipe": require_choice("recipe", recipe, ("stretch", "center_crop"))}
        own |= {"size": used.geometry.size, "resize": None}
    stored = replace(_recipe(own, train=False), steps=())
    if is_identity(used.geometry):
        return stored, mapper
    if used.geometry.is_random:
        _log.warning(
            "%s: its recipe will take its random crops from the stored %d x %d pixels. "
            "To keep whole images, use --max-side.",
            entry.name,
            *stored.geometry.size,
        )
        return stored, mapper
    # The stored pixels are cropped already, and must not be cropped again.
    kept = {key: value for key, value in mapper.items() if key not in _CROPPING | _ERASING}
    return stored, kept | {"recipe": "stretch", "size": [*stored.geometry.size]}


def _defaults(entry: Entry) -> dict[str, Any]:
    """Read from the signature, since building the mapper may need a tokenizer."""
    parameters = inspect.signature(
        MAPPERS.get(mapper_options(entry)["type"], entry.where)
    ).parameters
    own = {key: parameters[key].default for key in _SHAPING if key in parameters}
    return {"recipe": "stretch", "size": None, "interpolation": "bilinear"} | own


def _recipe(options: dict[str, Any], *, train: bool) -> Recipe:
    settings = {key: value for key, value in options.items() if key != "recipe"}
    normalize = build_normalize(True, None, None)  # Some steps are refused without it.
    return build_recipe(options["recipe"], train=train, normalize=normalize, **settings)
