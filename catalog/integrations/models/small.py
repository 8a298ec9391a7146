"""A dual encoder small enough to learn `demo_train` on a CPU in a minute."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from catalog.text import ClipTokenizer

_WIDTH = 64
_BUCKETS = 2048  # Token ids are taken modulo this: fewer embeddings make the optimizer faster.


class SmallDualEncoder(nn.Module):
    """Gives a dict of losses in training mode, and embeddings otherwise.

    It takes a batch of the `image_text` mapper, or detectron2's list of its samples.
    """

    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(
            *_block(3, 24),
            *_block(24, 48),
            *_block(48, _WIDTH),
            nn.AdaptiveMaxPool2d(2),
            nn.Flatten(),
            nn.Linear(4 * _WIDTH, _WIDTH),
        )
        self.words = nn.Embedding(_BUCKETS, _WIDTH)
        self.phrases = nn.GRU(_WIDTH, _WIDTH, batch_first=True, bidirectional=True)
        self.text = nn.Linear(2 * _WIDTH, _WIDTH)

    def forward(self, batch: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        if isinstance(batch, Mapping):
            pixels, ids = batch["image"], batch["tokens"]["input_ids"]
        else:
            pixels = torch.stack([sample["image"] for sample in batch])
            ids = torch.cat([sample["tokens"]["input_ids"] for sample in batch])
        images = self.image(pixels / 127.5 - 1)
        words, _ = self.phrases(self.words(ids % _BUCKETS))
        is_padding = (ids == ClipTokenizer.pad_token_id)[..., None]
        texts = self.text(words.masked_fill(is_padding, -1).amax(dim=1))
        if not self.training:
            return {"image_embeds": images, "text_embeds": texts}
        logits = 15 * functional.normalize(images) @ functional.normalize(texts).T
        own = torch.arange(len(logits), device=logits.device)
        both_ways = (functional.cross_entropy(scores, own) for scores in (logits, logits.T))
        return {"loss_contrastive": torch.stack([*both_ways]).mean()}


def _block(inputs: int, outputs: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
    return [convolution, nn.GroupNorm(4, outputs), nn.ReLU()]
