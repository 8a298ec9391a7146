"""Image classifiers from timm and Hugging Face, and dual encoders that classify zero-shot."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from catalog.mappers import ClassificationMapper
from catalog.mappers.collation import Batch
from catalog.models.dual_encoder import DualEncoder
from catalog.models.pretrained import ModelName, image_options, load, load_model
from catalog.progress import progress
from catalog.text.templates import class_prompts

_PROMPTS_AT_ONCE = 256


class Classifier(nn.Module):
    """A classifier by its name on the hub, such as timm/resnet18.a1_in1k, or by its folder.

    Its `mapper` uses the model's own preprocessing, or `recipe` at the model's size and scale.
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

    The prompts are embedded here, so move `encoder` to its device first.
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
