"""Decodes many JPEGs at once with TorchCodec, which uses nvJPEG on a CUDA device."""

import hashlib
import logging
import re
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace

import numpy as np
import simplejpeg
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchcodec.decoders import decode_jpeg

from catalog.image.decode import Encoded, Headers, read_header
from catalog.records.image_groups import ImageGroup

#: Error messages that always mean a device fault, even if `decode_known_good` would succeed.
#: TorchCodec raises RuntimeError for bad files too, so only the text tells the two apart. nvJPEG's
#: statuses 1, 5 and 7 are: not initialised, out of memory, and wrong architecture.
_DEVICE_FAULT = re.compile(
    r"CUDA error|out of memory|API call failed|Failed to (sync|create|init|attach|set)"
    r"|Failed to [^:]*: [157]\b"
)
_MAX_REFUSED_SIZES = 100_000

#: The digests of the files that the decoder has refused, by file size. In later epochs these files
#: go straight to the CPU, because TorchCodec must rebuild its decoder after each failure.
_refused: dict[int, set[bytes]] = {}


def as_stored(group: ImageGroup, headers: Headers) -> list[Tensor]:
    """The files as byte tensors, with any orientation metadata removed.

    Our Triton resize applies the orientation instead, so that the result matches the CPU's.
    """
    first = int(group.addresses.min())
    length = int((group.addresses + group.sizes).max()) - first
    # The decoder only reads, but torch warns about read-only memory, so declare it writable.
    layout = {"shape": (length,), "typestr": "|u1", "data": (first, False), "version": 3}
    memory = np.asarray(SimpleNamespace(__array_interface__=layout, owner=group)).data
    spans = zip((group.addresses - first).tolist(), group.sizes.tolist(), strict=True)
    files = [
        torch.frombuffer(memory[start : start + size], dtype=torch.uint8) for start, size in spans
    ]
    for position in np.flatnonzero(headers.may_have_orientation).tolist():
        files[position] = _without_orientation(group.data(position))
    return files


def _without_orientation(data: Encoded) -> Tensor:
    header = read_header(data)
    stripped = bytearray(data)
    for segment in reversed(header.orientation_segments if header else ()):
        del stripped[segment]
    return torch.frombuffer(stripped, dtype=torch.uint8)


def were_refused(group: ImageGroup) -> NDArray[np.bool_]:
    """Which of the files the decoder has refused before."""
    found = np.full(len(group), False)
    sizes = group.sizes.tolist()
    if not _refused.keys().isdisjoint(sizes):
        for position, size in enumerate(sizes):
            found[position] = size in _refused and _digest(group.data(position)) in _refused[size]
    return found


def remember_refused(data: Encoded) -> None:
    _report_refusal()
    if len(_refused) < _MAX_REFUSED_SIZES:
        _refused.setdefault(len(data), set()).add(_digest(data))


def decode_all(files: Sequence[Tensor], device: torch.device) -> list[Tensor | None]:
    """uint8 `[3, H, W]` on `device` for each file, or None for one that the decoder refuses.

    A device fault raises RuntimeError. Falling back to the CPU, whose pixels differ slightly,
    would make the batch depend on whether a fault occurred.
    """
    try:
        return list(_decode(files, device))
    except RuntimeError as error:
        if _DEVICE_FAULT.search(str(error)):
            raise
        # nvJPEG's statuses 6 and 8 can mean a bad file or a broken device. Decode a valid JPEG
        # to find out which.
        try:
            decode_known_good(device)
        except RuntimeError as fault:
            fault.add_note("The device cannot decode a JPEG that is known to be good.")
            raise
    if len(files) == 1:
        return [None]
    # One bad file fails the whole call, so bisect to find it.
    half = len(files) // 2
    return decode_all(files[:half], device) + decode_all(files[half:], device)


def decode_known_good(device: torch.device) -> Tensor:
    """Decode a simple JPEG that any working device can decode."""
    file = simplejpeg.encode_jpeg(np.zeros((64, 64, 3), np.uint8), colorsubsampling="420")
    [image] = _decode([torch.frombuffer(bytearray(file), dtype=torch.uint8)], device)
    return image


def _decode(files: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    if device.type == "cuda":
        # Wait for queued GPU work, which may still read tensors that we freed. nvJPEG's hardware
        # engine ignores stream order and could overwrite that memory, and TorchCodec does not
        # promise to wait.
        torch.cuda.current_stream(device).synchronize()
    return list(decode_jpeg(list(files), mode="RGB", device=device))


def _digest(data: Encoded) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


@cache
def _report_refusal() -> None:
    logging.getLogger("catalog").warning(
        "catalog: the GPU refused a JPEG. Such files go to the CPU."
    )
