"""Each field's type, and the one way to get it from a cell. A ValueError says what was wanted."""

import ast
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# pandas writes 3.0 in a column with gaps. 3.000 is refused, since it may mean three thousand.
_WHOLE = re.compile(r"\s*([-+]?[0-9]{1,18})(\.00?)?\s*")
_CAPTION_NUMBER = re.compile(r"(\.jpe?g|\.png)#[0-9]+$", re.IGNORECASE)
_QUOTED = re.compile(r"""(['"])(?:(?!\1)[^\\]|\\.)*+\1?""", re.DOTALL)
_INTEGERS = msgspec.json.Decoder(list[int])


@dataclass(frozen=True)
class Field:
    type: pa.DataType
    convert: Callable[[Any], Any]
    #: Converts a whole column of texts at once, or gives None if any needs a closer look.
    convert_texts: Callable[[pa.Array], pa.Array | None] | None = None


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    raise ValueError("text. Put it in quotes")


def _path(value: Any) -> str:
    if not isinstance(value, str) or not (path := value.strip()) or "\0" in path:
        raise ValueError("the path of an image. Fill it in, or remove the row")
    if "://" in path:
        raise ValueError("a path but a URL. Download the images first, as img2dataset does")
    if "#" in path:  # Flickr's tables number an image's captions, as in a.jpg#0.
        path = _CAPTION_NUMBER.sub(r"\1", path)
    return path.replace("\\", "/").removeprefix("./")


def _plain_paths(texts: pa.Array) -> pa.Array | None:
    needs_care = pc.match_substring_regex(texts, r"^$|^[^!-~]|[^!-~]$|^\./|\\|://|#|\x00")
    return None if pc.any(needs_care).as_py() else texts


def _id(value: Any) -> str | None:
    if type(value) is int:
        return str(value)
    if value is None or isinstance(value, str):
        return (value or "").strip() or None
    raise ValueError("text or a whole number. Put it in quotes")


def _video_id(value: Any) -> str:
    if (name := _id(value)) and "\0" not in name:
        return name.replace("\\", "/")
    raise ValueError("the id of a video. Fill it in, or remove the row")


def _integer(value: Any) -> int:
    if type(value) in (str, int, float) and (whole := _WHOLE.fullmatch(str(value))):
        return int(whole[1])
    raise ValueError("a whole number. Correct it")


def _captions(value: Any) -> list[str]:
    if isinstance(value, list):
        return [_text(item) for item in value if item is not None]
    return [] if value is None else [_text(value)]


def _single_captions(texts: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(texts) + 1, dtype=np.int32), texts)


def _integers(value: Any) -> list[int]:
    if isinstance(value, str) and value.lstrip().startswith(("[", "(")):
        with suppress(msgspec.DecodeError):
            return _INTEGERS.decode(value)
        value = _literal_list(value)
    return [*map(_integer, value if isinstance(value, list) else [value])]


def _texts(value: Any) -> list[str]:
    """Text that opens like a list of quoted words is one; any other text is one item."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*['"\]]""", value):
        value = _literal_list(value)
    return [*map(_text, value if isinstance(value, list) else [value])]


def _answers(value: Any) -> list[str]:
    if isinstance(value, list):  # VQA's annotations wrap each answer in a mapping.
        value = [item.get("answer") if isinstance(item, dict) else item for item in value]
    return _texts(value)


def _literal_list(text: str) -> list[Any]:
    """A list as JSON or Python writes it. It is parsed and never evaluated."""
    # Without escapes or both kinds of quotes, Python's spelling is JSON's, which parses far faster.
    is_simple = '"' not in text and "\\" not in text
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text.replace("'", '"') if is_simple else text, type=list)
    # Python would join the words of ['cat' 'dog'], which is how NumPy prints an array.
    if re.search(r"'\s*+'", _QUOTED.sub("'", text)):
        raise ValueError("a list with commas between its items. Write lists, not NumPy arrays")
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        with warnings.catch_warnings(action="ignore"):  # About unknown escapes.
            items = ast.literal_eval(text.strip())
        if isinstance(items, list | tuple):
            return list(items)
    raise ValueError("a list of plain values, such as [1, 2] or ['cat', 'dog']. Correct it")


def _optional(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None or value == "" else convert(value)


#: Any field that FIELDS lacks. It is stored as text unless all its values are JSON integers.
ID = Field(pa.string(), _id)
_TEXTS, _NUMBERS = pa.list_(pa.string()), pa.list_(pa.int64())
FIELDS = {
    "image": Field(pa.string(), _path, _plain_paths),
    "caption": Field(_TEXTS, _captions, _single_captions),
    "label": Field(pa.int64(), _optional(_integer)),
    "entity": Field(pa.string(), _optional(_text)),
    "pairindex": Field(_NUMBERS, _optional(_integers)),
    "pairentity": Field(_TEXTS, _optional(_texts)),
    "question": Field(pa.string(), _text),
    "answers": Field(_TEXTS, _optional(_answers)),
    "choices": Field(_TEXTS, _optional(_texts)),
    "video_id": Field(pa.string(), _video_id),
    "start": Field(_NUMBERS, _optional(_integers)),
    "end": Field(_NUMBERS, _optional(_integers)),
    "class_id": Field(pa.int64(), _integer),
    "class_name": Field(pa.string(), _text),
}
