"""Loads published models and their preprocessing, through transformers."""

import os
from dataclasses import dataclass
from typing import Any

from PIL import Image
from torch import Tensor

from catalog.errors import ConfigError, abridge
from catalog.extras import import_extra

ModelName = str | os.PathLike[str]


def load(auto_class: str, name: ModelName, **options: Any) -> Any:
    transformers = import_extra("transformers", extra="hf", purpose=f'The model "{name}"')
    factory = getattr(transformers, auto_class)
    try:
        return factory.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # The hub and each reader of weights have kinds of their own.
        raise ConfigError(
            f'cannot load "{name}". Give a name on the Hugging Face hub, such as '
            "timm/resnet18.a1_in1k, or a folder into which save_pretrained wrote the model and "
            f"its processor.\n{error}"
        ) from error


def load_model(auto_class: str, name: ModelName) -> Any:
    """In float32. transformers only warns when it makes up the weights that a checkpoint lacks."""
    model, report = load(auto_class, name, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise ConfigError(
            f'"{name}" lacks weights of a {type(model).__name__}: {abridge(missing)}. They would '
            "be random. Choose a model that was trained for this task."
        )
    return model.float()


def image_options(processor: Any, recipe: str | None) -> dict[str, Any]:
    """A mapper's options for the processor's own steps, or for `recipe` at its size and scale."""
    own = _Preprocess(processor)
    if recipe is None:
        return {"transform": own}
    # Processors name their settings in many ways, but black and white reveal them all.
    black, white = (own(Image.new("RGB", (64, 64), colour)) for colour in ("black", "white"))
    std = 1 / (white - black).mean(dim=(1, 2))
    statistics = (-black.mean(dim=(1, 2)) * std).round(decimals=6), std.round(decimals=6)
    return {"recipe": recipe, "size": tuple(black.shape[1:]), "normalize": statistics}


@dataclass(frozen=True)
class _Preprocess:
    processor: Any

    def __call__(self, image: Image.Image) -> Tensor:
        # Named, since the channels of an image that is 1 or 3 pixels high would be guessed wrong.
        # timm's processor takes no such option, and never guesses.
        is_timm = hasattr(self.processor, "data_config")
        layout = {} if is_timm else {"input_data_format": "channels_last"}
        inputs = self.processor(image, return_tensors="pt", **layout)
        if others := sorted(inputs.keys() - {"pixel_values"}):
            raise ConfigError(
                f"{type(self.processor).__name__} also gives {', '.join(others)}, which batches "
                "do not carry. Choose a variant of the model with a fixed resolution."
            )
        return inputs["pixel_values"][0]
