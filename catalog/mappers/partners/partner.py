"""What a partner is, and how to tell whether it shows another image."""

from typing import NamedTuple

from catalog.permutation import Indices
from catalog.records import Records
from catalog.records.derived import text_keys
from catalog.records.selection import Selection


class Partner(NamedTuple):
    position: int | None  #: In the dataset. None makes a record its own partner.
    entity: str  #: What the two share. Empty for a record without entities.


class ImageIdentity:
    """Numbers that are equal for records with the same image, wherever the dataset is copied.

    A table may give one file a row for each caption, so files are told apart by their paths.
    """

    def __init__(self, records: Records) -> None:
        folders = {f"{shard.images}/" for shard in records.shards if shard.images is not None}
        self._folders = sorted(folders, key=len, reverse=True)

    def __call__(self, selection: Selection) -> Indices:
        keys = selection.image_keys().tolist()
        return text_keys(
            self._relative(str(record.get("file_name", key)))
            for record, key in zip(selection.records, keys, strict=True)
        )

    def _relative(self, path: str) -> str:
        return path.removeprefix(next(filter(path.startswith, self._folders), ""))
