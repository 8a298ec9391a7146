"""Two ways to tell files apart: on this machine, and wherever they are copied."""

import hashlib
from pathlib import Path

_BLOCK = 8192
_SAMPLED_BLOCKS = 32
_READ_WHOLE = 1 << 20


def stamp(path: Path) -> tuple[int, int, int]:
    """Changes whenever the file does. The inode's change time catches a restored mtime."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def content_digest(path: Path) -> str:
    """Hashes a small file whole; of a large one, its size and evenly spaced blocks.

    Saved loader states hold these digests, so the sampling must never change.
    """
    size = path.stat().st_size
    digest = hashlib.blake2b(str(size).encode(), digest_size=16)
    with path.open("rb") as file:
        if size <= _READ_WHOLE:
            digest.update(file.read())
        else:
            for block in range(_SAMPLED_BLOCKS):
                file.seek(block * (size - _BLOCK) // (_SAMPLED_BLOCKS - 1))
                digest.update(file.read(_BLOCK))
    return digest.hexdigest()
