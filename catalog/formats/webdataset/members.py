"""Lists the samples of a plain tar file, reading its small members and skipping the rest."""

import posixpath
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from catalog.errors import DataError
from catalog.formats.webdataset.headers import read_headers

_LARGEST_TEXT = 1 << 24


class Member(NamedTuple):
    name: str
    offset: int
    size: int

    def content(self, file: BinaryIO) -> bytes:
        if self.size > _LARGEST_TEXT:
            raise DataError(f"{self.name!r} is too large for a text. Check the entry's `columns`.")
        file.seek(self.offset)
        return file.read(self.size)


#: A sample's members, by all that follows the first dot of their file names, in lower case.
Sample = dict[str, Member]


def list_samples(file: BinaryIO, path: Path) -> dict[str, Sample]:
    """By key, in the order of their first members. Unlike in WebDataset, those may lie apart."""
    samples: dict[str, Sample] = {}
    for info, offset in _entries(file, path):
        name = info.name
        folder, base = posixpath.split(name.removeprefix("./"))
        stem, _, extension = base.partition(".")
        if info.isdir() or not stem or not extension or "__MACOSX" in folder.split("/"):
            continue
        if not info.isfile() or info.type == tarfile.GNUTYPE_SPARSE:
            raise DataError(
                f"{path}: {name!r:.200} is a link or another special member. Write the archive "
                "again with plain files, as `tar --dereference --hard-dereference` does."
            )
        sample = samples.setdefault(posixpath.join(folder, stem), {})
        if extension.lower() in sample:
            raise DataError(f"{path} holds {name!r:.200} twice. Give each sample its own key.")
        sample[extension.lower()] = Member(name, offset, info.size)
    return samples


def _entries(file: BinaryIO, path: Path) -> Iterator[tuple[tarfile.TarInfo, int]]:
    try:
        yield from read_headers(file)
    except (tarfile.TarError, ValueError) as error:
        raise DataError(
            f"cannot read {path} as one whole tar file: {error!s:.100}. Check `format`, and copy "
            "the file again if it is cut short. If it is a Git LFS pointer, run `git lfs pull`."
        ) from None
