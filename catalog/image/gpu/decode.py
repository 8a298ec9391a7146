"""Decodes many JPEGs at once with TorchCodec, which uses nvJPEG on a CUDA device."""

import logging
import re
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from torchcodec.decoders import decode_jpeg

from catalog.image.header import Encoded, JpegHeader

#: TorchCodec raises RuntimeError for everything, so only its words tell the causes apart.
#: nvJPEG's statuses 1, 5 and 7 are: not initialised, out of memory, and the wrong architecture.
_DEVICE_FAULT = re.compile(
    r"CUDA error|out of memory|API call failed|Failed to (sync|create|init|attach|set)"
    r"|Failed to [^:]*: [157]\b"
)


def as_stored(data: Encoded, header: JpegHeader) -> Tensor:
    """The file's bytes without any orientation. The kernel turns the image, as the CPU would."""
    if header.turning:
        stripped = bytearray(data)
        for segment in reversed(header.turning):
            del stripped[segment]
        return torch.frombuffer(stripped, dtype=torch.uint8)
    # torch warns about read-only memory, though the decoder only reads.
    array = np.frombuffer(data, np.uint8)
    layout = array.__array_interface__ | {"data": (array.__array_interface__["data"][0], False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=layout, owner=array)))


def decode_all(files: Sequence[Tensor], device: torch.device) -> list[Tensor | None]:
    """uint8 `[3, H, W]` on `device` for each file, or None for one that the decoder refuses."""
    if device.type == "cuda":
        # nvJPEG's hardware engine writes without waiting for the stream, perhaps into memory that
        # we have freed while a queued kernel still reads it. TorchCodec does not promise to wait.
        torch.cuda.current_stream(device).synchronize()
    try:
        return list(decode_jpeg(list(files), mode="RGB", device=device))
    except RuntimeError as error:
        # Hiding the device's faults would make the pixels depend on them.
        if _DEVICE_FAULT.search(str(error)):
            raise
        if len(files) == 1:
            _report_refusal()
            return [None]
    # One bad file fails the whole call, so halve until it stands alone.
    half = len(files) // 2
    return decode_all(files[:half], device) + decode_all(files[half:], device)


@cache
def _report_refusal() -> None:
    logging.getLogger("catalog").warning(
        "catalog: the GPU refused a JPEG. Such files go to the CPU."
    )
