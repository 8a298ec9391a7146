"""The `image_text` mapper: an image and its tokenised captions."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch

from catalog.core.rng import KeyedRng
from catalog.image.pipeline import Target
from catalog.mappers.base import ADDRESS, require_field
from catalog.mappers.captions import usable_captions
from catalog.mappers.collation import Batch, Sample, caption_rows, collate, join_fields
from catalog.mappers.image import ImageMapper
from catalog.records.selection import RecordSelection
from catalog.text.tokenizers import build_tokenizer, public_face


class ImageTextMapper(ImageMapper):
    """A batch lists the tokens of all its captions together; `caption_rows` gives their images."""

    _normalizes = False

    def __init__(
        self, *, tokenizer: Any = "clip", max_length: int | None = None, **image_options: Any
    ) -> None:
        super().__init__(**image_options)
        self._text = build_tokenizer(tokenizer, max_length)
        self.tokenizer = public_face(self._text)

    def map_batch(self, selection: RecordSelection, rng: KeyedRng, target: Target) -> Batch:
        batch = join_fields(selection.fields(without=ADDRESS))
        require_field(batch, "captions", selection, mapper="image_text", holds="captions")
        captions = batch["captions"] = usable_captions(selection)
        batch |= self._image_fields(selection, rng, target)
        return batch | {
            "tokens": self._text.tokenize([*chain.from_iterable(captions)]),
            "caption_rows": caption_rows([*map(len, captions)]),
        }

    def split(self, batch: Batch, selection: RecordSelection) -> list[Sample]:
        by_image = {k: v for k, v in batch.items() if k not in ("tokens", "caption_rows")}
        samples = super().split(by_image, selection)
        counts = [*map(len, batch["captions"])]
        parts = {key: tokens.split(counts) for key, tokens in batch["tokens"].items()}
        for slot, sample in enumerate(samples):
            sample["tokens"] = {key: part[slot] for key, part in parts.items()}
        return samples

    def collate(self, samples: Sequence[Sample]) -> Batch:
        tokens = [sample["tokens"] for sample in samples]
        return collate(samples, without=ADDRESS | {"tokens"}) | {
            "tokens": {key: torch.cat([own[key] for own in tokens]) for key in tokens[0]},
            "caption_rows": caption_rows([len(own["input_ids"]) for own in tokens]),
        }
