"""The text half of a joint video-text sequence: CLS, SEP, the text, SEP, then padding."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from catalog.errors import ConfigError
from catalog.text.encoder import Encoder, Ids
from catalog.text.padding import pad

SPECIAL_TOKENS = 3

#: Captions that are joined into one row. Each is a string, or ids that need no tokenising.
Text = Sequence[str | Ids]


class VideoCaptionTokenizer:
    def __init__(self, tokenizer: Any, width: int) -> None:
        ids = {name: getattr(tokenizer, f"{name}_token_id") for name in ("cls", "sep", "pad")}
        if missing := [f"{name}_token" for name, id_ in ids.items() if id_ is None]:
            raise ConfigError(
                f"the tokenizer has no {' and no '.join(missing)}, but video and text are joined "
                "as [CLS] video [SEP] text [SEP] [PAD]. Use a tokenizer like BERT's, or set them."
            )
        self._cls, self._sep, self._pad = ids.values()
        self._width = width
        self._encode = Encoder(tokenizer)

    def __call__(self, texts: Sequence[Text]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The ids and their mask, both `[len(texts), width]`."""
        strings = [part for part in chain.from_iterable(texts) if isinstance(part, str)]
        encoded = iter(self._encode(strings))
        rows = []
        for text in texts:
            row = [self._cls, self._sep]
            for part in text:
                row += next(encoded) if isinstance(part, str) else part
            row[self._width - 1 :] = [self._sep]
            rows.append(row)
        return pad(rows, self._pad, width=self._width)
