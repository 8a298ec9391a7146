"""Hugging Face's dual encoders, such as CLIP and SigLIP."""

import os
from dataclasses import dataclass
from typing import Any

from PIL import Image
from torch import Tensor, nn

from catalog.errors import ConfigError
from catalog.extras import import_extra
from catalog.mappers import ImageTextMapper
from catalog.mappers.collation import Batch


class DualEncoder(nn.Module):
    """A dual encoder by its name on the hub or its folder, in float32.

    Its `mapper` prepares images and captions with the model's own processor.
    """

    def __init__(self, name: str | os.PathLike[str]) -> None:
        super().__init__()
        self.model = _load("AutoModel", name).float()
        if not all(hasattr(self.model, f"get_{side}_features") for side in ("image", "text")):
            raise ConfigError(
                f'"{name}" is a {type(self.model).__name__}, which does not embed both images '
                "and text. Choose a dual encoder, such as CLIP or SigLIP."
            )
        processor = _load("AutoProcessor", name)
        if not (hasattr(processor, "image_processor") and hasattr(processor, "tokenizer")):
            raise ConfigError(
                f'"{name}" lacks its image processor or its tokenizer. '
                "Save the model's processor beside it, with save_pretrained."
            )
        tokenizer = processor.tokenizer
        # SigLIP was trained to attend to its padding, so its tokenizer lists no mask.
        self._text_keys = frozenset(tokenizer.model_input_names)
        self.mapper = ImageTextMapper(
            transform=_Preprocess(processor.image_processor),
            tokenizer=tokenizer,
            max_length=_text_length(self.model.config, tokenizer),
        )
        self.eval()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        tokens = {key: ids for key, ids in batch["tokens"].items() if key in self._text_keys}
        pixels = batch["image"].to(self.model.dtype)
        return {
            "image_embeds": _pooled(self.model.get_image_features(pixel_values=pixels)),
            "text_embeds": _pooled(self.model.get_text_features(**tokens)),
        }


@dataclass(frozen=True)
class _Preprocess:
    processor: Any

    def __call__(self, image: Image.Image) -> Tensor:
        # Named, since the channels of an image that is 1 or 3 pixels high would be guessed wrong.
        inputs = self.processor(image, return_tensors="pt", input_data_format="channels_last")
        if others := sorted(inputs.keys() - {"pixel_values"}):
            raise ConfigError(
                f"{type(self.processor).__name__} also gives {', '.join(others)}, which batches "
                "do not carry. Choose a variant of the model with a fixed resolution."
            )
        return inputs["pixel_values"][0]


def _load(auto_class: str, name: str | os.PathLike[str]) -> Any:
    transformers = import_extra("transformers", extra="hf", purpose=f'The model "{name}"')
    try:
        return getattr(transformers, auto_class).from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f'cannot load "{name}". Give a name on the Hugging Face hub, or a folder into which '
            f"save_pretrained wrote the model and its processor.\n{error}"
        ) from error


def _text_length(config: Any, tokenizer: Any) -> int:
    """A tokenizer without a limit states a huge one."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", 77)
    return int(min(tokenizer.model_max_length, positions))


def _pooled(features: Any) -> Tensor:
    """transformers 4 returns the projected embedding itself, and 5 an object that holds it."""
    return features if isinstance(features, Tensor) else features.pooler_output
