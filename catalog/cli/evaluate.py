"""`catalog eval`: a published model's score on a split."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from catalog.cli.torchrun import joined_ranks
from catalog.errors import ConfigError
from catalog.evaluation import evaluate
from catalog.registry.access import entry_of, get, metadata


def evaluate_model(
    name: Annotated[str, typer.Argument(help="A retrieval or classification split.")],
    model: Annotated[str, typer.Option(help="A Hugging Face name, timm/NAME, or a folder.")],
    device: Annotated[
        str | None, typer.Option(help="Default: this rank's GPU if there is one, else the CPU.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Images at once, per process.")] = 32,
    recipe: Annotated[
        str | None, typer.Option(help="In place of the model's preprocessing.")
    ] = None,
    templates: Annotated[
        list[str] | None,
        typer.Option(help="For zero-shot: a set's name, or one template each time."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as JSON.")] = False,
) -> None:
    """Score a model on a split, with the model's own preprocessing. Runs under torchrun too."""
    if (tag := entry_of(name).evaluator) not in ("retrieval", "classification"):
        raise ConfigError(
            f"{name}: its evaluator is {tag or 'not set'}, but this command scores retrieval and "
            "classification. For other tasks, call catalog.evaluate with your model."
        )
    with joined_ranks() as is_main:
        metrics = _score(name, model, device, batch_size, recipe, templates or [])
    if is_main:
        print(json.dumps(metrics) if as_json else "\n".join(_lines(metrics)))


def _score(
    name: str,
    model_name: str,
    device: str | None,
    batch_size: int,
    recipe: str | None,
    templates: list[str],
) -> dict[str, Any]:
    import torch

    from catalog.evaluators.ranks import Ranks
    from catalog.loading.transfer import resolve_device
    from catalog.models.choice import model_for

    with Ranks().together():
        get(name)  # Missing data should not have to wait for the model's download.
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        own_gpu = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        place = resolve_device(own_gpu if device == "cuda" else device)
        model = model_for(metadata(name), model_name, place, recipe, templates)
    return evaluate(name, model, batch_size=batch_size, mapper=model.mapper)


def _lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    for key, value in metrics.items():
        yield from _lines(value) if isinstance(value, Mapping) else [f"{key:<6}{value:8.3f}"]
