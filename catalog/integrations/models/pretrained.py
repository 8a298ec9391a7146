"""Published dual encoders and classifiers, adapted to our batches and evaluators."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize

from catalog.core.errors import ConfigError, abridge
from catalog.core.extras import import_extra
from catalog.core.progress import progress
from catalog.mappers import ClassificationMapper, ImageTextMapper
from catalog.mappers.collation import Batch
from catalog.text.templates import class_prompts
from catalog.text.tokenizers import build_tokenizer

ModelName = str | os.PathLike[str]


_PROMPTS_AT_ONCE = 256


def load(auto_class: str, name: ModelName, **options: Any) -> Any:
    transformers = import_extra("transformers", extra="hf", purpose=f'The model "{name}"')
    factory = getattr(transformers, auto_class)
    try:
        return factory.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # The hub and each weight format raise their own types.
        raise ConfigError(
            f'cannot load "{name}". Give a name on the Hugging Face hub, such as '
            "timm/resnet18.a1_in1k, or a folder into which save_pretrained wrote the model and "
            f"its processor.\n{error}"
        ) from error


def load_model(auto_class: str, name: ModelName) -> Any:
    """Load a model in float32. Refuse missing weights, which transformers would leave random."""
    model, report = load(auto_class, name, output_loading_info=True)
    missing = sorted(report["missing_keys"])
    if missing:
        raise ConfigError(
            f'"{name}" lacks weights of a {type(model).__name__}: {abridge(missing)}. They would '
            "be random. Choose a model that was trained for this task."
        )
    return model.float()


def image_options(processor: Any, recipe: str | None) -> dict[str, Any]:
    """Return mapper options that preprocess images with the model's `processor`.

    If `recipe` is given, use that recipe instead, with the processor's size and normalisation.
    """
    own = _Preprocess(processor)
    if recipe is None:
        return {"transform": own}
    # Processors name their settings in many ways. So infer the size, the mean and the standard
    # deviation from their outputs for a black and for a white image.
    black, white = (own(Image.new("RGB", (64, 64), colour)) for colour in ("black", "white"))
    std = 1 / (white - black).mean(dim=(1, 2))
    statistics = (-black.mean(dim=(1, 2)) * std).round(decimals=6), std.round(decimals=6)
    return {"recipe": recipe, "size": tuple(black.shape[1:]), "normalize": statistics}


@dataclass(frozen=True)
class _Preprocess:
    processor: Any

    def __call__(self, image: Image.Image) -> Tensor:
        # State the channel axis. transformers guesses it wrong for images 1 or 3 pixels high.
        # timm's processor takes no such option, and never guesses.
        is_timm = hasattr(self.processor, "data_config")
        layout = {} if is_timm else {"input_data_format": "channels_last"}
        inputs = self.processor(image, return_tensors="pt", **layout)
        others = sorted(inputs.keys() - {"pixel_values"})
        if others:
            raise ConfigError(
                f"{type(self.processor).__name__} also gives {', '.join(others)}, which batches "
                "do not carry. Choose a variant of the model with a fixed resolution."
            )
        return inputs["pixel_values"][0]


class DualEncoder(nn.Module):
    """A dual encoder such as CLIP, loaded in float32 from the Hugging Face hub or a folder.

    Its `mapper` prepares images and captions with the model's own processor. If `recipe` is given,
    images use that recipe instead, with the model's image size and normalisation.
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
        # Pass the model only the inputs that its tokenizer lists. SigLIP must not get a mask.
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
    """The longest text that the model takes. A tokenizer without a limit reports a huge one."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", 77)
    return int(min(tokenizer.model_max_length, positions))


def _pooled(features: Any) -> Tensor:
    """Return the projected embedding. transformers 4 gives a tensor; 5 wraps it in an object."""
    return features if isinstance(features, Tensor) else features.pooler_output


class Classifier(nn.Module):
    """A classifier loaded from the Hugging Face hub, such as timm/resnet18.a1_in1k, or a folder.

    Its `mapper` uses the model's own preprocessing, or else `recipe` with the model's image size
    and normalisation.
    """

    def __init__(self, name: ModelName, *, recipe: str | None = None) -> None:
        super().__init__()
        self.model = load_model("AutoModelForImageClassification", name)
        self.num_classes: int = self.model.config.num_labels
        self.mapper = ClassificationMapper(
            **image_options(load("AutoImageProcessor", name), recipe)
        )
        self.eval()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"pred_class": self.model(pixel_values=batch["image"].to(self.model.dtype)).logits}


class ZeroShotClassifier(nn.Module):
    """Scores an image by its cosine with each class's mean prompt embedding, as CLIP does.

    The constructor embeds the prompts, so move `encoder` to its device first.
    """

    classes: Tensor

    def __init__(
        self,
        encoder: DualEncoder,
        class_names: Sequence[str],
        templates: str | Sequence[str] = "subset",
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.num_classes = len(class_names)
        self.mapper = ClassificationMapper(**encoder.image_options)
        texts = [text for prompts in class_prompts(class_names, templates) for text in prompts]
        parts = []
        with torch.no_grad(), progress("Embedding the classes", len(texts), "prompts") as advance:
            for start in range(0, len(texts), _PROMPTS_AT_ONCE):
                parts.append(
                    normalize(encoder.embed_texts(texts[start : start + _PROMPTS_AT_ONCE]))
                )
                advance(len(parts[-1]))
        by_class = torch.cat(parts).unflatten(0, (len(class_names), -1))
        self.register_buffer("classes", normalize(by_class.mean(dim=1)))
        self.eval()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"pred_class": normalize(self.encoder.embed_images(batch["image"])) @ self.classes.T}
