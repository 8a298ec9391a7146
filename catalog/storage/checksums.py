"""Three ways to tell whether a file has changed, from the cheapest to the surest.

A stamp is its size and times. A content digest hashes samples of it. A seal is a checksum of a
whole cached file, stored beside it.
"""

import hashlib
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from catalog.core.errors import DataError
from catalog.parallel.retry import retrying
from catalog.storage.atomic import write_atomically

SEAL = ".seal"  #: Suffix of the file that holds a cached file's checksum.

_SAMPLE_BYTES = 8192
_SAMPLED_BLOCKS = 32
_READ_WHOLE = 1 << 20  # Files up to this size are hashed in full.
_READ_BYTES = 1 << 20

Stamp = tuple[int, int, int]

_digests: dict[tuple[Path, Stamp], str] = {}


def stamp(path: Path) -> Stamp:
    """The file's size, mtime and ctime. The ctime reveals an edit whose mtime was restored."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def content_digest(path: Path) -> str:
    """Hash a small file in full, and a large one by its size and evenly spaced blocks.

    Saved loader states hold these digests, so the sampling must never change.
    """
    key = path, stamp(path)
    if key not in _digests:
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
    """Remembers a file's state when its dataset was opened, to detect later changes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._inode = path.stat().st_ino
        self._stamp = stamp(path)

    def require_same(self) -> None:
        """Raise if the file was changed or removed. Call this before mapping it again."""
        if not (self.path.exists() and (stamp(self.path) == self._stamp or self._was_touched())):
            raise DataError(
                f"{self.path} was changed or removed after the dataset was opened. "
                "Open the dataset again."
            )

    def require_not_overwritten(self) -> None:
        """Raise if the file was written in place. A mapping survives removal or replacement."""
        with suppress(FileNotFoundError):
            status = self.path.stat()
            if status.st_ino != self._inode:
                return
            if (status.st_size, status.st_mtime_ns) != self._stamp[:2]:
                self.require_same()
            content_digest(self.path)  # Cached now, for `_was_touched` to compare with later.

    def _was_touched(self) -> bool:
        """Whether only the timestamps changed, as when users `touch` files on scratch disks."""
        if _digests.get((self.path, self._stamp)) != content_digest(self.path):
            return False
        self._stamp = stamp(self.path)
        return True


class _Seal(msgspec.Struct, frozen=True):
    stamp: Stamp
    checksum: int


def seal(path: Path) -> None:
    """Store the checksum of `path` beside it."""
    _write(path, _Seal(stamp(path), _checksum(path)))


def is_sealed(path: Path) -> bool:
    """Whether `path` matches its seal. For speed, checksum it only if its stamp has changed."""
    try:
        known = msgspec.json.decode(path.with_suffix(SEAL).read_bytes(), type=_Seal)
        now = stamp(path)
        if now == known.stamp:
            return True
        if _checksum(path) != known.checksum:
            return False
    except (OSError, msgspec.DecodeError):
        return False
    # The file was only copied or touched. Store its new stamp, unless the cache is read-only.
    with suppress(OSError):
        _write(path, _Seal(now, known.checksum))
    return True


def _write(path: Path, content: _Seal) -> None:
    # Processes update seals without a lock. With `drafts`, none deletes another's temporary file.
    with write_atomically(path.with_suffix(SEAL), drafts=path.parent) as file:
        file.write(msgspec.json.encode(content))


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_READ_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
