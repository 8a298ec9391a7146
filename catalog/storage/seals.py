"""Tells a cached file that is as it was written from one that has been damaged since."""

import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from catalog.storage.atomic import write_atomically
from catalog.storage.identity import Stamp, stamp

_SUFFIX = ".seal"

_BLOCK = 1 << 20


class _Seal(msgspec.Struct, frozen=True):
    stamp: Stamp
    checksum: int


def seal(path: Path) -> None:
    _write(path, _Seal(stamp(path), _checksum(path)))


def is_sealed(path: Path) -> bool:
    """Reads the file only if something has happened to it, so that opening stays instant."""
    try:
        known = msgspec.json.decode(path.with_suffix(_SUFFIX).read_bytes(), type=_Seal)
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
    with write_atomically(path.with_suffix(_SUFFIX), drafts=path.parent) as file:
        file.write(msgspec.json.encode(content))


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            checksum = zlib.crc32(block, checksum)
    return checksum
