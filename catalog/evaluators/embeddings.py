"""Finds each sample's embeddings in a model's outputs, and checks them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from catalog.errors import PredictionError
from catalog.evaluators.fields import (
    Fields,
    Floats,
    floats,
    native,
    require,
    require_length,
    require_list,
)
from catalog.evaluators.identity import as_id, captions_in
from catalog.permutation import Indices


class Embeddings(NamedTuple):
    image: Floats  #: `[views, D]`, with one view or two.
    texts: Floats  #: `[captions, D]`


def unwrap(output: Fields) -> Fields:
    """X-Decoder's models put the embeddings under "caption"."""
    return output["caption"] if isinstance(output.get("caption"), Mapping) else output


def split_embeddings(
    outputs: Fields, inputs: Fields | Sequence[Fields], samples: Sequence[Fields]
) -> list[Fields]:
    key, views = _views(outputs)
    images = [floats(view, key, "samples", "D") for view in views]
    for view in images:
        require_length(f'rows in "{key}"', len(view), len(samples))
    texts = floats(require(outputs, "text_embeds"), "text_embeds", "captions", "D")
    owners = _caption_rows(inputs, samples)
    require_length('rows in "text_embeds"', len(texts), len(owners), "captions")
    return [
        {key: [view[slot] for view in images], "text_embeds": texts[owners == slot]}
        for slot in range(len(samples))
    ]


def read_embeddings(sample: Fields, output: Fields) -> Embeddings:
    key, views = _views(output)
    image = [floats(_without_batch_axis(view), key, "D") for view in views]
    texts = floats(require(output, "text_embeds"), "text_embeds", "captions", "D")
    if (captions := captions_in(sample)) is not None:
        require_length('rows in "text_embeds"', len(texts), len(captions), "captions")
    if "caption_ids" in output:
        _check_caption_ids(output, len(texts))
    if any(len(view) != texts.shape[1] for view in image):
        raise PredictionError(
            f'"{key}" has {" and ".join(str(len(view)) for view in image)} dimensions, but '
            f'"text_embeds" has {texts.shape[1]}. Project them into one space.'
        )
    return Embeddings(_with_direction(np.stack(image), key), _with_direction(texts, "text_embeds"))


def _caption_rows(inputs: Fields | Sequence[Fields], samples: Sequence[Fields]) -> Indices:
    """The sample of each caption. Unless the inputs say otherwise, each has one."""
    if not (isinstance(inputs, Mapping) and "caption_rows" in inputs):
        counts = [1 if own is None else len(own) for own in map(captions_in, samples)]
        return np.arange(len(samples)).repeat(counts)
    rows = [*map(native, require_list(inputs, "caption_rows"))]
    if strays := [row for row in rows if not (isinstance(row, int) and 0 <= row < len(samples))]:
        raise PredictionError(
            f'"caption_rows" holds {strays[0]!r:.60}, but the rows are 0 to {len(samples) - 1}. '
            "Pass the batch as the loader made it."
        )
    return np.array(rows)


def _views(output: Fields) -> tuple[str, Sequence[Any]]:
    key = "video_embeds" if "video_embeds" in output else "image_embeds"
    value = require(output, key)
    if not (isinstance(value, list | tuple) and value and hasattr(value[0], "shape")):
        return key, [value]
    if len(value) > 2:
        raise PredictionError(f'"{key}" is a list of {len(value)} tensors. Give one or two.')
    return key, value


def _without_batch_axis(view: Any) -> Any:
    return view[0] if getattr(view, "ndim", 0) == 2 and len(view) == 1 else view


def _check_caption_ids(output: Fields, count: int) -> None:
    owners = [as_id(id_) for id_ in require_list(output, "caption_ids")]
    require_length('"caption_ids"', len(owners), count, "captions")
    own = as_id(output.get("image_ids", owners[0]))
    if others := [id_ for id_ in owners if id_ != own]:
        raise PredictionError(
            f'"caption_ids" names the image {others[0]!r}. List each caption with its own image.'
        )


def _with_direction(vectors: Floats, key: str) -> Floats:
    if not np.isfinite(vectors).all():
        raise PredictionError(
            f'"{key}" holds NaN or infinity. Check the weights and the precision.'
        )
    if not vectors.any(axis=1).all():
        raise PredictionError(
            f'"{key}" holds a zero vector, which has no cosine. Check the masks and the pooling.'
        )
    return vectors
