"""From a name and a model to its metrics. torch is imported only when one is asked for."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from copy import copy
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from catalog.build import build_loader
from catalog.config.entry import Mix
from catalog.construction import construct
from catalog.errors import ConfigError, naming, suggest
from catalog.plugins import EVALUATORS
from catalog.progress import progress
from catalog.registry.access import entry_of, metadata

if TYPE_CHECKING:
    import torch

    from catalog.evaluators.ranks import Ranks

#: Loader options that could make a score miss samples, or depend on the number of ranks.
_FIXED = ("train", "drop_last", "infinite", "max_bad", "rank", "world_size")


@runtime_checkable
class Evaluator(Protocol):
    """detectron2's interface. Only the main rank's result of `evaluate` counts."""

    def reset(self) -> None: ...
    def process(self, inputs: Any, outputs: Any) -> None: ...
    def evaluate(self) -> dict[str, Any]: ...


EvaluatorChoice = str | Mapping[str, Any] | Evaluator | None


def build_evaluator(
    name: str,
    *,
    output_dir: str | os.PathLike[str] | None = None,
    distributed: bool = True,
    **options: Any,
) -> Evaluator:
    """The evaluator that the entry's tag picks, with `reset`, `process` and `evaluate`.

    Args:
        output_dir: Where an evaluator that writes files puts them. Default: it writes none.
        distributed: False scores this process's samples alone, even among several ranks.
        options: Options for the evaluator, such as `ensemble`; `type` replaces the tag.
    """
    entry = entry_of(name)
    if any(isinstance(part.data, Mix) for part in entry.walk()):
        raise ConfigError(f"{name}: a mix repeats records, so it cannot be scored. Use a `concat`.")
    tag = options.pop("type", entry.evaluator)
    if tag is None:
        raise ConfigError(
            f"{name}: its entry has no `evaluator`. Add one. {suggest('', EVALUATORS.names())}"
        )
    factory = EVALUATORS.get(str(tag).lower(), name)
    context = {
        "dataset_name": name,
        "metadata": metadata(name),
        "output_dir": output_dir,
        "distributed": distributed,
    }
    with naming(name, ConfigError):
        evaluator: Evaluator = construct(factory, options, context)
    return evaluator


def evaluate(
    name: str,
    model: Callable[[Any], Any],
    *,
    batch_size: int = 64,
    device: str | int | torch.device | None = None,
    evaluator: EvaluatorChoice = None,
    output_dir: str | os.PathLike[str] | None = None,
    distributed: bool = True,
    **loader_options: Any,
) -> dict[str, Any]:
    """Score `model(batch)` on every record of `name`, in eval mode and without gradients.

    Every rank must call this. All return the same metrics, or all raise.

    Args:
        batch_size: Records in each batch of this process.
        device: Where the batches arrive. Default: where the model's parameters are.
        evaluator: A tag, a dict of options for `build_evaluator`, or an evaluator object.
        output_dir: Where an evaluator that writes files puts them.
        distributed: False evaluates the whole split in this process, without the other ranks.
        loader_options: Options for `build_loader`, such as `size`, `mapper` or `collate`.
    """
    from catalog.evaluators.inference import device_of
    from catalog.evaluators.ranks import Ranks

    ranks = Ranks(name, distributed)
    with ranks.together():
        _check_call(name, model, loader_options)
        scorer = _evaluator(name, evaluator, output_dir=output_dir, distributed=distributed)
        loader = build_loader(
            name,
            batch_size=batch_size,
            device=device_of(model) if device is None else device,
            train=False,
            rank=ranks.rank,
            world_size=ranks.count,
            **loader_options,
        )
    with loader:
        return run_evaluation(name, model, loader, scorer, ranks)


def run_evaluation(
    name: str, model: Callable[[Any], Any], loader: Any, scorer: Evaluator, ranks: Ranks
) -> dict[str, Any]:
    """The loop of `evaluate`, for any loader that holds this rank's share."""
    from catalog.evaluators.inference import inference

    with (
        ranks.together(),
        inference(model, among_ranks=ranks.count > 1) as forward,
        progress(name, len(loader), "batches") as advance,
    ):
        scorer.reset()
        for batch in loader:
            scorer.process(batch, forward(_shallow_copy(batch)))
            advance(1)
    with ranks.together():
        metrics = scorer.evaluate()
    return ranks.share(metrics or {})


def _shallow_copy(batch: Any) -> Any:
    """Models pop what they use, but the evaluator still needs the ids and labels."""
    return [*map(copy, batch)] if isinstance(batch, list) else copy(batch)


def _check_call(name: str, model: object, loader_options: Mapping[str, Any]) -> None:
    if not callable(model):
        raise ConfigError(f"{name}: model must be callable on a batch, not {model!r:.60}.")
    if fixed := [key for key in _FIXED if key in loader_options]:
        raise ConfigError(
            f"{name}: evaluate scores every record once, so it takes no {', '.join(fixed)}. "
            "For fewer records use a `subset`; for one rank alone, distributed=False."
        )


def _evaluator(name: str, choice: EvaluatorChoice, **context: Any) -> Evaluator:
    if choice is None or isinstance(choice, str | Mapping):
        options = {"type": choice} if isinstance(choice, str) else dict(choice or {})
        return build_evaluator(name, **context | options)
    if isinstance(choice, type) or not isinstance(choice, Evaluator):
        raise ConfigError(
            f"{name}: evaluator must be a tag, a dict, or an object with reset, process and "
            f"evaluate; not {choice!r:.60}."
        )
    if context["output_dir"] is not None:
        raise ConfigError(
            f"{name}: output_dir cannot be applied to an evaluator object. "
            "Give it to the evaluator when you build it."
        )
    return choice
