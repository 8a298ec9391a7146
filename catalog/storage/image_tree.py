"""Tracks the images below a folder, at the cost of one `stat` for each subfolder.

Adding, removing or renaming a file changes its folder's stamp (inode, mtime and ctime). So a
summary of each folder is cached with its stamp, and only changed folders are listed again.
"""

import hashlib
import os
import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

from catalog.core.errors import DataError
from catalog.storage.atomic import write_atomically
from catalog.storage.cache import cache_path

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
#: A stamp younger than this is not trusted: a second change within the same tick of the file
#: system's clock would not alter it. FAT's tick is the longest, at two seconds.
SETTLING_NS = 3 * 10**9
#: How many symlinked paths may lead to one folder. Without a limit, a chain of 40 folders, each
#: with two links to the next, would take 2**40 visits.
_MAX_VISITS = 1000


class Folder(msgspec.Struct, array_like=True):
    stamp: tuple[int, int, int] | None
    folders: list[str]
    count: int  #: The number of images directly in it.
    digest: str  #: A hash of their names.


def survey_tree(top: Path) -> dict[str, Folder]:
    """Summarise each visible folder, by its path below `top` ("" for `top`). Follows links."""
    listing_file = cache_path("folders", [top.resolve(), SUFFIXES], ".msgpack")
    known: dict[str, Folder] = {}
    with suppress(OSError, UnicodeError, msgspec.DecodeError):
        known = msgspec.msgpack.decode(listing_file.read_bytes(), type=dict[str, Folder])

    tree: dict[str, Folder] = {}
    visits: Counter[tuple[int, int]] = Counter()
    waiting: list[tuple[str, frozenset[tuple[int, int]]]] = [("", frozenset())]
    while waiting:
        name, ancestors = waiting.pop()
        path = top / name
        try:
            status = path.stat()
        except OSError as error:
            raise _unlistable(path, error) from None
        identity = status.st_dev, status.st_ino
        if identity in ancestors:
            raise DataError(f"{path} links to a folder that holds it. Remove the link.")
        visits[identity] += 1
        if visits[identity] > _MAX_VISITS and path.is_symlink():
            raise DataError(f"links lead to {path} in over {_MAX_VISITS:,} ways. Remove them.")
        stamp = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        if name in known and known[name].stamp == stamp:
            tree[name] = known[name]
        else:
            has_settled = time.time_ns() - status.st_ctime_ns > SETTLING_NS
            folders, images = list_folder(path)
            digest = digest_names(images)
            tree[name] = Folder(stamp if has_settled else None, folders, len(images), digest)
        inside = ancestors | {identity}
        waiting += [(f"{name}/{child}".lstrip("/"), inside) for child in tree[name].folders]

    if tree != known:
        with suppress(OSError):  # The file only saves time, and ranks may race to write it.
            listing_file.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(listing_file) as file:
                file.write(msgspec.msgpack.encode(tree))
    return tree


def list_folder(path: Path) -> tuple[list[str], list[str]]:
    """The sorted names of the visible folders, and of the visible images, directly in `path`."""
    folders, images = [], []
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name == "__MACOSX":
                    continue
                if entry.is_dir():
                    folders.append(entry.name)
                elif entry.name.lower().endswith(SUFFIXES):
                    images.append(entry.name)
        "".join(folders + images).encode()  # Raises if a name is not UTF-8.
    except OSError as error:
        raise _unlistable(path, error) from None
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise DataError(f"a name in {path} is not UTF-8, near {near!r}. Rename it.") from None
    return sorted(folders), sorted(images)


def is_image_name(value: object) -> bool:
    """Whether a table's cell names an image file, perhaps with a caption's number as in a.jpg#0."""
    if not isinstance(value, str) or "://" in value:
        return False
    return re.sub(r"#\d+$", "", value.strip().lower()).endswith(SUFFIXES)


def digest_names(names: list[str]) -> str:
    return hashlib.blake2b("\0".join(names).encode(), digest_size=16).hexdigest()


def _unlistable(path: Path, error: OSError) -> DataError:
    return DataError(f"cannot list {path}: {error.strerror}. Check the path and its permissions.")
