"""What all evaluators do: keep a prediction for each sample, and score those of all ranks."""

import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from catalog.core.errors import DataError, PredictionError, error_context
from catalog.evaluators.samples import (
    Fields,
    Prediction,
    Scored,
    distinct,
    identify,
    require_dicts,
    require_length,
    samples_of,
)
from catalog.parallel.distributed import Ranks
from catalog.records.catalogs import HAS_DETECTRON2
from catalog.storage.atomic import write_atomically

if not TYPE_CHECKING and HAS_DETECTRON2:
    from detectron2.evaluation import DatasetEvaluator
else:

    class DatasetEvaluator:
        """Stands in for detectron2's base class."""


Metrics = dict[str, Any]

_INPUT_ERRORS = PredictionError, DataError


class Evaluator(DatasetEvaluator, ABC, Generic[Prediction]):
    """A subclass reads one sample's prediction and scores a list of them. It sees no rank."""

    def __init__(self, dataset_name: str, *, distributed: bool = True) -> None:
        self._name = dataset_name
        self._distributed = distributed
        self.reset()

    def reset(self) -> None:
        """Forget all predictions."""
        self._samples: list[Scored[Prediction]] = []
        self._failure: Exception | None = None

    def process(
        self, inputs: Fields | Sequence[Fields] | None, outputs: Fields | Sequence[Fields]
    ) -> None:
        """Take in one batch. Each argument is a list of dicts, or one dict for the whole batch.

        Among several ranks an error waits for `evaluate`, where the others can learn of it.
        """
        if self._failure is None:
            try:
                with error_context(self._name, *_INPUT_ERRORS):
                    self._samples += self._read_batch([] if inputs is None else inputs, outputs)
            except Exception as error:
                self._failure = error
        if self._failure is not None and Ranks(self._name, self._distributed).count == 1:
            raise self._failure

    def evaluate(self) -> Metrics:
        """The metrics of all ranks' samples on the main rank, and {} on the others."""
        ranks = Ranks(self._name, self._distributed)
        with ranks.together():
            if self._failure is not None:
                raise self._failure
        samples = ranks.gather(self._samples)
        metrics = {}
        with ranks.together(), error_context(self._name, *_INPUT_ERRORS):
            if samples:
                metrics = self._score(distinct(samples, self._alike))
            elif ranks.is_main:
                warnings.warn(f"{self._name}: there are no samples to evaluate.", stacklevel=2)
        return metrics

    def _read_batch(
        self, inputs: Fields | Sequence[Fields], outputs: Fields | Sequence[Fields]
    ) -> list[Scored[Prediction]]:
        samples = samples_of(inputs)
        if isinstance(outputs, Mapping):
            outputs = self._split(outputs, inputs, samples)
        outputs = require_dicts(outputs, "outputs")
        samples = samples or [{}] * len(outputs)  # Outputs that carry ids need no inputs.
        require_length("outputs", len(outputs), len(samples))
        read = []
        for sample, output in zip(samples, outputs, strict=True):
            identity = identify(sample, self._id_in(output))
            with error_context(identity, *_INPUT_ERRORS):
                read.append(Scored(identity, self._read(sample, output)))
        return read

    def _id_in(self, output: Fields) -> Any:
        return output.get("image_id")

    def _alike(self, one: Prediction, other: Prediction) -> bool:
        """Whether two predictions can be for one sample."""
        return one == other

    @abstractmethod
    def _split(
        self, outputs: Fields, inputs: Fields | Sequence[Fields], samples: Sequence[Fields]
    ) -> Sequence[Fields]:
        """Each sample's part of a batch's outputs."""

    @abstractmethod
    def _read(self, sample: Fields, output: Fields) -> Prediction:
        """Check one output, and keep what scoring needs as plain data on the CPU."""

    @abstractmethod
    def _score(self, samples: list[Scored[Prediction]]) -> Metrics:
        """Runs on the main rank, with each sample once and with at least one."""


def write_results(folder: Path, results: list[dict[str, Any]]) -> None:
    path = folder / "results.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            file.write(json.dumps(results).encode())
    except OSError as error:
        raise DataError(f"cannot write {path}: {error}. Choose another output_dir.") from error
