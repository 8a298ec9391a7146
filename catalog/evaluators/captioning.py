"""The `captioning` evaluator: COCO's caption metrics."""

import os
from collections.abc import Sequence
from pathlib import Path

from catalog.errors import DataError, MissingDataError, PredictionError, abridge
from catalog.evaluators.base import Evaluator, Metrics
from catalog.evaluators.caption_metrics import Texts, choose_metrics
from catalog.evaluators.fields import Fields, require_text, split
from catalog.evaluators.identity import Id, Scored, by_image, shared_id
from catalog.evaluators.references import references_in_file, references_in_split
from catalog.evaluators.results import write_results
from catalog.evaluators.treebank import tokenize
from catalog.registry.access import metadata


class CaptioningEvaluator(Evaluator[str]):
    """BLEU, ROUGE-L and CIDEr of the predicted images, against `gt_json` or the split's captions.

    Args:
        output_dir: Where to write results.json. Default: nowhere.
        meteor, spice: Add these metrics, which need Java.
    """

    def __init__(
        self,
        dataset_name: str,
        *,
        output_dir: str | os.PathLike[str] | None = None,
        meteor: bool = False,
        spice: bool = False,
        distributed: bool = True,
    ) -> None:
        super().__init__(dataset_name, distributed=distributed)
        self._output_dir = None if output_dir is None else Path(output_dir)
        self._metrics = choose_metrics(meteor=meteor, spice=spice)
        self._gt_json = metadata(dataset_name).get("gt_json")
        if self._gt_json is not None and not Path(self._gt_json).is_file():
            raise MissingDataError(
                f"{dataset_name}: cannot find the reference captions, {self._gt_json}\n"
                "Put the file there, or correct the entry's metadata.gt_json or its root."
            )

    def _split(
        self, outputs: Fields, inputs: Fields | Sequence[Fields], samples: Sequence[Fields]
    ) -> Sequence[Fields]:
        return split(outputs, {"captioning_text"} | (outputs.keys() & {"image_id"}), len(samples))

    def _read(self, sample: Fields, output: Fields) -> str:
        return require_text(output, "captioning_text")

    def _score(self, samples: list[Scored[str]]) -> Metrics:
        captions = _caption_of_each_image(samples)
        # Written first, so that the captions outlive a failure to score them.
        if self._output_dir is not None:
            results = [{"image_id": id_, "caption": text} for id_, text in captions.items()]
            write_results(self._output_dir, results)
        predictions = {str(id_): [tokenize(text)] for id_, text in captions.items()}
        references = self._references(list(predictions))
        return {
            name: score
            for metric in self._metrics
            for name, score in metric(references, predictions).items()
        }

    def _references(self, ids: list[str]) -> Texts:
        if self._gt_json is None:
            found = references_in_split(self._name, ids)
        else:
            found = references_in_file(Path(self._gt_json), ids)
        references = {id_: [*map(tokenize, texts)] for id_, texts in found.items()}
        if lacking := [id_ for id_, texts in references.items() if not any(texts)]:
            raise DataError(
                f"{self._gt_json or 'the split'} has no caption for the image ids "
                f"{abridge(lacking)}. Point the entry's metadata.gt_json at these images' captions."
            )
        return references


def _caption_of_each_image(samples: list[Scored[str]]) -> dict[Id, str]:
    """In the order of the ids, so that neither the file nor any sum depends on the ranks."""
    captions: dict[Id, str] = {}
    for first, *_ in by_image(samples):
        if (id_ := first.identity.id) is None:
            raise PredictionError('a caption has no "image_id". Give it in the input or output.')
        captions[id_] = first.prediction
    for id_ in captions:
        if isinstance(id_, int) and str(id_) in captions:  # They would share their references.
            raise shared_id(id_, None, None)
    return dict(sorted(captions.items(), key=lambda item: (isinstance(item[0], str), item[0])))
