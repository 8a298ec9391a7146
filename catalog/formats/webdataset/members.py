"""Lists the samples of a plain tar file, reading its small members and skipping the rest."""

import posixpath
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from catalog.errors import DataError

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
    for info in _entries(file, path):
        # Names are only text, but Arrow needs them in UTF-8.
        name = info.name.encode(errors="surrogateescape").decode(errors="backslashreplace")
        folder, base = posixpath.split(name.removeprefix("./"))
        stem, _, extension = base.partition(".")
        if info.isdir() or not stem or not extension or "__MACOSX" in folder.split("/"):
            continue
        if not info.isreg() or info.issparse():
            raise DataError(
                f"{path}: {name!r} is a link or another special member. Write the archive again "
                "with plain files, as `tar --dereference --hard-dereference` does."
            )
        sample = samples.setdefault(posixpath.join(folder, stem), {})
        if extension.lower() in sample:
            raise DataError(f"{path} holds {name!r} twice. Give each sample its own key.")
        sample[extension.lower()] = Member(name, info.offset_data, info.size)
    return samples


def _entries(file: BinaryIO, path: Path) -> Iterator[tarfile.TarInfo]:
    try:
        with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
            yield from archive
            file.seek(archive.offset)
        # tarfile takes a damaged header, or the file's end, for the end of the archive.
        rest = file.read(1 << 20)
        if not rest or rest.strip(b"\0"):
            raise tarfile.ReadError(f"no proper end at byte {archive.offset:,}")
    except (tarfile.TarError, ValueError) as error:
        raise DataError(
            f"cannot read {path} as one whole tar file: {error}. Check `format`, and copy the file "
            "again if it is cut short. If it is a Git LFS pointer, run `git lfs pull`."
        ) from None
