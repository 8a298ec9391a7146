"""The `classification` evaluator: top-1 and top-5 accuracy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catalog.core.errors import PredictionError
from catalog.evaluators.base import Evaluator, Metrics
from catalog.evaluators.samples import Fields, Scored, floats, native, require, require_length


class _Result(NamedTuple):
    class_id: int
    rank: int  #: How many wrong classes score at least as high as the right one.
    num_classes: int


class ClassificationEvaluator(Evaluator[_Result]):
    """Scores the logits in `pred_class` against the inputs' `class_id`. A tie counts as wrong."""

    def _split(
        self, outputs: Fields, inputs: Fields | Sequence[Fields], samples: Sequence[Fields]
    ) -> Sequence[Fields]:
        logits = floats(require(outputs, "pred_class"), "pred_class", "samples", "classes")
        require_length('rows in "pred_class"', len(logits), len(samples))
        return [{"pred_class": row} for row in logits]

    def _read(self, sample: Fields, output: Fields) -> _Result:
        logits = floats(require(output, "pred_class"), "pred_class", "classes")
        # Check only the maximum, since models mask a class by setting its logit to minus infinity.
        if not np.isfinite(logits.max()):
            raise PredictionError(
                '"pred_class" holds NaN or infinity. Check the weights and the precision.'
            )
        class_id = native(require(sample, "class_id"))
        if type(class_id) is not int or not 0 <= class_id < len(logits):
            raise PredictionError(
                f'"class_id" is {class_id!r:.60}, but "pred_class" scores the classes 0 to '
                f"{len(logits) - 1}. Use a model with this dataset's classes."
            )
        return _Result(class_id, int((logits >= logits[class_id]).sum()) - 1, len(logits))

    def _score(self, samples: list[Scored[_Result]]) -> Metrics:
        widths = {sample.prediction.num_classes for sample in samples}
        if len(widths) > 1:
            raise PredictionError(
                f'"pred_class" comes in the lengths {sorted(widths)}. Score every class each time.'
            )
        ranks = np.array([sample.prediction.rank for sample in samples])
        return {"class": {f"top{k}": 100 * int((ranks < k).sum()) / len(ranks) for k in (1, 5)}}
