"""The `vqa` evaluator: the accuracy of answers against those of several annotators."""

import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from catalog.errors import DataError, PredictionError, abridge
from catalog.evaluators.base import Evaluator, Metrics
from catalog.evaluators.fields import Fields, require_text, samples_of, split
from catalog.evaluators.identity import Identity, Scored
from catalog.evaluators.results import write_results
from catalog.evaluators.vqa_accuracy import accuracy
from catalog.registry.access import get
from catalog.text.answers import answers_in

_QUESTION_KEYS = frozenset({"question", "question_id", "answers", "answer_type"})


class _Truth(NamedTuple):
    answers: list[str]
    answer_type: str | None


class _Answer(NamedTuple):
    text: str
    truth: _Truth | None  #: None if the inputs do not have it, so that the split must.


class VqaEvaluator(Evaluator[_Answer]):
    """The VQA challenge's accuracy, in percent: overall, and for each `answer_type` in the data.

    Args:
        output_dir: Where to write results.json, as the challenge takes it. Default: nowhere.
        exact_if_unanimous: Skip normalisation where all annotators wrote the same, as the
            challenge's latest script does. "Yes" is then wrong against ten times "yes".
    """

    def __init__(
        self,
        dataset_name: str,
        *,
        output_dir: str | os.PathLike[str] | None = None,
        exact_if_unanimous: bool = False,
        distributed: bool = True,
    ) -> None:
        super().__init__(dataset_name, distributed=distributed)
        self._output_dir = None if output_dir is None else Path(output_dir)
        self._exact = exact_if_unanimous

    def _read_batch(
        self, inputs: Fields | Sequence[Fields], outputs: Fields | Sequence[Fields]
    ) -> list[Scored[_Answer]]:
        samples = samples_of(inputs)
        if isinstance(inputs, Mapping):
            questions = split(inputs, inputs.keys() & _QUESTION_KEYS, len(samples))
            samples = [{**one, **other} for one, other in zip(samples, questions, strict=True)]
        return super()._read_batch([*map(_identified_by_question, samples)], outputs)

    def _id_in(self, output: Fields) -> Any:
        return output.get("question_id")

    def _split(
        self, outputs: Fields, inputs: Fields | Sequence[Fields], samples: Sequence[Fields]
    ) -> Sequence[Fields]:
        return split(outputs, {"answer"} | (outputs.keys() & {"question_id"}), len(samples))

    def _read(self, sample: Fields, output: Fields) -> _Answer:
        text = require_text(output, "answer")
        return _Answer(text, _truth_in(sample) if "answers" in sample else None)

    def _score(self, samples: list[Scored[_Answer]]) -> Metrics:
        # Written first: a test split has no answers to score against, and this is all it is for.
        if self._output_dir is not None:
            write_results(self._output_dir, _results(samples))
        unknown = [sample.identity for sample in samples if sample.prediction.truth is None]
        found = iter(_truths_in_split(self._name, unknown) if unknown else ())
        truths = [sample.prediction.truth or next(found) for sample in samples]
        lacking = [str(s.identity) for s, t in zip(samples, truths, strict=True) if not t.answers]
        if len(lacking) == len(samples):
            advice = "Pass output_dir for a file to submit." if self._output_dir is None else ""
            warnings.warn(f"{self._name}: it has no answers to score. {advice}", stacklevel=3)
            return {}
        if lacking:
            raise DataError(
                f"there is no reference answer for {abridge(lacking)}. "
                "Add one, or leave such questions out with a `subset`."
            )
        scores: dict[str, list[float]] = {}
        for sample, (answers, kind) in zip(samples, truths, strict=True):
            score = accuracy(sample.prediction.text, answers, exact_if_unanimous=self._exact)
            scores.setdefault("accuracy", []).append(score)
            if kind:  # detectron2 hides keys with "-", and its writers nest those with "/".
                scores.setdefault("accuracy_" + re.sub(r"\W+", "_", kind), []).append(score)
        # fsum is exact, so the order in which the ranks deliver does not matter.
        means = {key: math.fsum(scores[key]) / len(scores[key]) for key in sorted(scores)}
        return {"vqa": {key: round(100 * mean, 2) for key, mean in means.items()}}


def _identified_by_question(sample: Fields) -> Fields:
    """The base class tells samples apart by image id and captions, but an image has many questions.

    So the question's id stands in for the first or, where there is none, its text for the second.
    """
    id_, question = sample.get("question_id"), sample.get("question")
    captions = [question] if id_ is None and question is not None else None
    return {**sample, "image_id": id_, "captions": captions}


def _truth_in(fields: Fields) -> _Truth:
    try:
        answers = answers_in(fields.get("answers"))
    except ValueError as reason:
        raise DataError(f"{reason}. Name the right column under `columns`.") from None
    kind = fields.get("answer_type")
    return _Truth(answers, kind if isinstance(kind, str) else None)


def _truths_in_split(name: str, wanted: list[Identity]) -> list[_Truth]:
    records = get(name)
    by_id: dict[str, list[int]] = {}
    if any(who.index is None for who in wanted):
        for index, record in enumerate(records):
            if (id_ := record.get("question_id")) is not None:
                by_id.setdefault(str(id_), []).append(index)
    indices = []
    for who in wanted:
        matches = by_id.get(str(who.id), []) if who.index is None else [who.index]
        if len(matches) != 1 or not 0 <= matches[0] < len(records):
            raise PredictionError(
                f"{who} is not one certain question of the split. "
                'Keep "answers" or "index" in the inputs, or give the right "question_id".'
            )
        indices += matches
    return [*map(_truth_in, records.select(np.array(indices)).records)]


def _results(samples: list[Scored[_Answer]]) -> list[dict[str, Any]]:
    """A question without an id goes by its index."""
    return [
        {"question_id": who.index if who.id is None else who.id, "answer": answer.text}
        for who, answer in ((sample.identity, sample.prediction) for sample in samples)
    ]
