"""The image options that every mapper with images shares."""

from collections.abc import Sequence
from typing import Any

import torch

from catalog.core.errors import ConfigError
from catalog.core.rng import KeyedRng
from catalog.image.normalize import build_normalize
from catalog.image.pipeline import RecipePipeline, Target, Transform, TransformPipeline
from catalog.image.recipes import RecipeChoice, build_recipe
from catalog.mappers.base import BatchMapper
from catalog.mappers.layout import Columns
from catalog.records.selection import RecordSelection


class ImageMapper(BatchMapper):
    _normalizes = True  #: By default.

    def __init__(
        self,
        *,
        train: bool = False,
        metadata: Any = None,
        recipe: RecipeChoice = "stretch",
        size: int | Sequence[int] | None = None,
        interpolation: str = "bilinear",
        resize: int | None = None,
        img_scale: Sequence[float] | None = None,
        img_ratio: Sequence[float] | None = None,
        flip: float | None = None,
        cutout: int | None = None,
        color_jitter: float | Sequence[float] | None = None,
        auto_augment: str | None = None,
        re_prob: float | None = None,
        re_mode: str | None = None,
        re_count: int | None = None,
        normalize: bool | Sequence[Any] | None = None,
        dtype: str | torch.dtype | None = None,
        transform: Transform | None = None,
    ) -> None:
        super().__init__(train=train)
        if normalize is None:  # A transform usually normalises by itself.
            normalize = self._normalizes and transform is None
        last_step = build_normalize(normalize, dtype, metadata)
        self.images: RecipePipeline | TransformPipeline
        if transform is None:
            steps = build_recipe(
                recipe,
                size=size,
                interpolation=interpolation,
                train=train,
                normalize=last_step,
                resize=resize,
                img_scale=img_scale,
                img_ratio=img_ratio,
                flip=flip,
                cutout=cutout,
                color_jitter=color_jitter,
                auto_augment=auto_augment,
                re_prob=re_prob,
                re_mode=re_mode,
                re_count=re_count,
            )
            self.images = RecipePipeline(steps, last_step)
        elif callable(transform):
            self.images = TransformPipeline(transform, last_step)
        else:
            raise ConfigError(f"transform must be a function of a PIL image, not {transform!r}.")

    @property
    def maps_batches(self) -> bool:
        return super().maps_batches and isinstance(self.images, RecipePipeline)

    def _image_fields(self, selection: RecordSelection, rng: KeyedRng, target: Target) -> Columns:
        pixels, sizes = self.images.load(selection, rng, target)
        height, width, keys = map(torch.from_numpy, (*sizes, selection.image_keys()))
        return {"image": pixels, "height": height, "width": width, "image_key": keys}
