"""Train a tiny model to match clips with their captions, and score it before and after.

Needs the extra "hf", and downloads BERT's tokenizer once.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import catalog

WIDTH = 32


class MeanPools(nn.Module):
    """Averages each clip's frames and each caption's tokens, ignoring the padding."""

    def __init__(self, features: int, vocabulary: int) -> None:
        super().__init__()
        self.frames = nn.Linear(features, WIDTH)
        self.words = nn.Embedding(vocabulary, WIDTH)

    def forward(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        return {
            "video_embeds": pool(self.frames(batch["vfeats"]), batch["vmasks"]),
            "text_embeds": pool(self.words(batch["caps"]), batch["cmasks"]),
        }


def pool(values: Tensor, real: Tensor) -> Tensor:
    return functional.normalize((values * real[..., None]).sum(dim=1))


if __name__ == "__main__":
    torch.manual_seed(0)
    mapper: Any = catalog.build_mapper("demo_video_train")
    features = mapper(catalog.get("demo_video_train")[0])["vfeats"].shape[1]
    model = MeanPools(features, len(mapper.tokenizer))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    print("before:", catalog.evaluate("demo_video_val", model))

    with catalog.build_loader("demo_video_train", batch_size=64, mapper=mapper) as loader:
        for _ in range(3):
            for batch in loader:
                outputs = model(batch)
                logits = 20 * outputs["text_embeds"] @ outputs["video_embeds"].T
                optimizer.zero_grad()
                functional.cross_entropy(logits, batch["caption_rows"]).backward()
                optimizer.step()
    print("after: ", catalog.evaluate("demo_video_val", model))
