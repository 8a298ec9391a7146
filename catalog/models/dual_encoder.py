"""Hugging Face's dual encoders, such as CLIP and SigLIP."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from catalog.errors import ConfigError
from catalog.mappers import ImageTextMapper
from catalog.mappers.collation import Batch
from catalog.models.pretrained import ModelName, image_options, load, load_model
from catalog.text.choice import build_tokenizer


class DualEncoder(nn.Module):
    """A dual encoder by its name on the hub or its folder, in float32.

    Its `mapper` prepares images and captions with the model's own processor; with a `recipe`,
    images get that at the model's size and scale.
    """

    def __init__(self, name: ModelName, *, recipe: str | None = None) -> None:
        super().__init__()
        self.model = load_model("AutoModel", name)
        if not all(hasattr(self.model, f"get_{side}_features") for side in ("image", "text")):
            raise ConfigError(
                f'"{name}" is a {type(self.model).__name__}, which does not embed both images '
                "and text. Choose a dual encoder, such as CLIP or SigLIP."
            )
        processor = load("AutoProcessor", name)
        if not (hasattr(processor, "image_processor") and hasattr(processor, "tokenizer")):
            raise ConfigError(
                f'"{name}" lacks its image processor or its tokenizer. '
                "Save the model's processor beside it, with save_pretrained."
            )
        tokenizer = processor.tokenizer
        # SigLIP was trained to attend to its padding, so its tokenizer lists no mask.
        self._text_keys = frozenset(tokenizer.model_input_names)
        length = _text_length(self.model.config, tokenizer)
        self._tokenizer = build_tokenizer(tokenizer, length)
        self.image_options = image_options(processor.image_processor, recipe)
        self.mapper = ImageTextMapper(tokenizer=tokenizer, max_length=length, **self.image_options)
        self.eval()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {
            "image_embeds": self.embed_images(batch["image"]),
            "text_embeds": self._embed_tokens(batch["tokens"]),
        }

    def embed_images(self, pixels: Tensor) -> Tensor:
        return _pooled(self.model.get_image_features(pixel_values=pixels.to(self.model.dtype)))

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        return self._embed_tokens(self._tokenizer.tokenize(texts))

    def _embed_tokens(self, tokens: Mapping[str, Tensor]) -> Tensor:
        wanted = {k: v.to(self.model.device) for k, v in tokens.items() if k in self._text_keys}
        return _pooled(self.model.get_text_features(**wanted))


def _text_length(config: Any, tokenizer: Any) -> int:
    """A tokenizer without a limit states a huge one."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", 77)
    return int(min(tokenizer.model_max_length, positions))


def _pooled(features: Any) -> Tensor:
    """transformers 4 returns the projected embedding itself, and 5 an object that holds it."""
    return features if isinstance(features, Tensor) else features.pooler_output
