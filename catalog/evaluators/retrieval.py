"""The `retrieval` evaluator: recall from captions to images and from images to captions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from catalog.errors import PredictionError
from catalog.evaluators.base import Evaluator, Metrics
from catalog.evaluators.embeddings import Embeddings, read_embeddings, split_embeddings, unwrap
from catalog.evaluators.fields import Fields, Floats
from catalog.evaluators.identity import Scored, by_image, shared_id
from catalog.evaluators.ranking import count_rivals, unit

#: Embeddings of one input from two batches have at least this cosine, even in half precision.
_SAME_INPUT = 0.99


class RetrievalEvaluator(Evaluator[Embeddings]):
    """Recall at 1, 5 and 10 by cosine. A tied wrong candidate outranks the right one.

    Args:
        ensemble: Average the scores of each image's two embeddings, rather than use the first.
        patch_to_image: Also query the first embeddings with the second.
    """

    def __init__(
        self,
        dataset_name: str,
        *,
        ensemble: bool = False,
        patch_to_image: bool = False,
        distributed: bool = True,
    ) -> None:
        super().__init__(dataset_name, distributed=distributed)
        self._ensemble = ensemble
        self._patch_to_image = patch_to_image
        self._device = torch.device("cpu")

    def _id_in(self, output: Fields) -> Any:
        return unwrap(output).get("image_ids", output.get("image_id"))

    def _alike(self, one: Embeddings, other: Embeddings) -> bool:
        return all(map(_same_input, one, other))

    def _split(
        self, outputs: Fields, inputs: Fields | Sequence[Fields], samples: Sequence[Fields]
    ) -> Sequence[Fields]:
        self._follow_device(outputs)
        return split_embeddings(outputs, inputs, samples)

    def _read(self, sample: Fields, output: Fields) -> Embeddings:
        self._follow_device(unwrap(output))
        embeddings = read_embeddings(sample, unwrap(output))
        if (self._ensemble or self._patch_to_image) and len(embeddings.image) < 2:
            raise PredictionError(
                f"{'ensemble' if self._ensemble else 'patch_to_image'} needs two embeddings of "
                'each image. Give "image_embeds" as a list of two tensors.'
            )
        return embeddings

    def _follow_device(self, output: Fields) -> None:
        """Rank on the model's GPU. Other accelerators may lack float64, so they use the CPU."""
        if isinstance(texts := output.get("text_embeds"), Tensor) and texts.is_cuda:
            self._device = texts.device

    def _score(self, samples: list[Scored[Embeddings]]) -> Metrics:
        if len(widths := {sample.prediction.texts.shape[1] for sample in samples}) > 1:
            raise PredictionError(
                f"the embeddings come in {sorted(widths)} dimensions. Give all the same number."
            )
        groups = by_image(samples)
        images = [_image_of(group) for group in groups]
        texts = [[sample.prediction.texts for sample in group] for group in groups]
        gallery = images if self._ensemble else [image[:1] for image in images]
        rivals = count_rivals(texts, gallery, self._device)
        recall = _recall("ir", rivals.of_queries) | _recall("tr", rivals.of_gallery)
        recall = {"irtr": recall["ir1"] + recall["tr1"]} | recall
        if self._patch_to_image:
            patches, wholes = [[image[1:]] for image in images], [image[:1] for image in images]
            recall |= _recall("p2ir", count_rivals(patches, wholes, self._device).of_queries)
        return {"recall": {key: round(value, 3) for key, value in recall.items()}}


def _image_of(group: list[Scored[Embeddings]]) -> Floats:
    """The first record's embedding stands for the image."""
    first, *others = group
    if first.identity.image is None:  # Only the embeddings can show that an id is shared.
        for other in others:
            if not _same_input(first.prediction.image, other.prediction.image):
                raise shared_id(first.identity.id, first.identity.index, other.identity.index)
    return first.prediction.image


def _same_input(one: Floats, other: Floats) -> bool:
    return one.shape == other.shape and (unit(one) * unit(other)).sum(axis=1).min() >= _SAME_INPUT


def _recall(name: str, rivals: Tensor) -> dict[str, float]:
    return {f"{name}{k}": 100 * int((rivals < k).sum()) / len(rivals) for k in (1, 5, 10)}
