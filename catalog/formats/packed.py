"""The label that `catalog pack` puts into a shard's schema."""

import msgspec
import pyarrow as pa

from catalog.errors import DataError

VERSION = 1
_KEY = b"catalog"
#: Beside ready pixels, these columns hold each image's size before it was resized.
SIZE_COLUMNS = ("height", "width")


class Label(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    fields: tuple[str, ...] = ()  #: The columns, beyond the standard ones, that records carry.
    numbered_ids: bool = True
    job: str = ""  #: Equal exactly for shards that hold the same rows, packed the same way.

    def attached_to(self, schema: pa.Schema) -> pa.Schema:
        return schema.with_metadata({_KEY: msgspec.json.encode(self)})


def read_label(schema: pa.Schema) -> Label | None:
    if _KEY not in (schema.metadata or {}):
        return None
    try:
        label = msgspec.json.decode(schema.metadata[_KEY], type=Label)
    except msgspec.DecodeError as error:
        raise DataError(f"its label is damaged ({error}). Pack it again.") from None
    if label.version != VERSION:
        raise DataError(
            f"it was packed in format version {label.version}, and this release reads "
            f"version {VERSION}. Upgrade catalog."
        )
    return label
