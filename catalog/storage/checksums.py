"""Tells whether a file has changed: by its stamp, by a sample of its content, or by a checksum."""

import hashlib
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from catalog.core.errors import DataError
from catalog.parallel.retry import retrying
from catalog.storage.atomic import write_atomically

_SAMPLE_BYTES = 8192
_SAMPLED_BLOCKS = 32
_READ_WHOLE = 1 << 20

Stamp = tuple[int, int, int]

_digests: dict[tuple[Path, Stamp], str] = {}


SEAL = ".seal"

_READ_BYTES = 1 << 20


def stamp(path: Path) -> Stamp:
    """Changes whenever the file does. The inode's change time catches a restored mtime."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def content_digest(path: Path) -> str:
    """Hashes a small file whole; of a large one, its size and evenly spaced blocks.

    Saved loader states hold these digests, so the sampling must never change.
    """
    if (key := (path, stamp(path))) not in _digests:
        _digests[key] = retrying(partial(_sample, path), path.__str__)
    return _digests[key]


def _sample(path: Path) -> str:
    size = path.stat().st_size
    digest = hashlib.blake2b(str(size).encode(), digest_size=16)
    with path.open("rb") as file:
        if size <= _READ_WHOLE:
            digest.update(file.read())
        else:
            for block in range(_SAMPLED_BLOCKS):
                file.seek(block * (size - _SAMPLE_BYTES) // (_SAMPLED_BLOCKS - 1))
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


class OpenedFile:
    """A file as it was when its dataset was opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._inode, self._stamp = path.stat().st_ino, stamp(path)

    def require_same(self) -> None:
        """Call before mapping it again."""
        if not (self.path.exists() and (stamp(self.path) == self._stamp or self._was_touched())):
            raise DataError(
                f"{self.path} was changed or removed after the dataset was opened. "
                "Open the dataset again."
            )

    def require_not_overwritten(self) -> None:
        """A mapping outlives a removal or a renaming, but not a write."""
        with suppress(FileNotFoundError):
            if (status := self.path.stat()).st_ino != self._inode:
                return
            if (status.st_size, status.st_mtime_ns) != self._stamp[:2]:
                self.require_same()
            content_digest(self.path)  # Remembered, so that a later touch can be told apart.

    def _was_touched(self) -> bool:
        """People touch their files so that scratch space keeps them, which must not end a run."""
        if _digests.get((self.path, self._stamp)) != content_digest(self.path):
            return False
        self._stamp = stamp(self.path)
        return True


class _Seal(msgspec.Struct, frozen=True):
    stamp: Stamp
    checksum: int


def seal(path: Path) -> None:
    _write(path, _Seal(stamp(path), _checksum(path)))


def is_sealed(path: Path) -> bool:
    """Reads the file only if something has happened to it, so that opening stays instant."""
    try:
        known = msgspec.json.decode(path.with_suffix(SEAL).read_bytes(), type=_Seal)
        if (now := stamp(path)) == known.stamp:
            return True
        if _checksum(path) != known.checksum:
            return False
    except (OSError, msgspec.DecodeError):
        return False
    with suppress(OSError):  # It was only copied or touched, and a read-only cache still serves.
        _write(path, _Seal(now, known.checksum))
    return True


def _write(path: Path, content: _Seal) -> None:
    # Readers write seals without the lock, so none may tidy away another's draft.
    with write_atomically(path.with_suffix(SEAL), drafts=path.parent) as file:
        file.write(msgspec.json.encode(content))


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_READ_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
