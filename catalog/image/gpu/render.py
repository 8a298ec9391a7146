"""Makes a batch on the device. What the device's decoder cannot take goes through the CPU."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from catalog.image.decode import Pixels
from catalog.image.gpu.decode import as_stored, decode_all
from catalog.image.gpu.resize import Placement, resize_into
from catalog.image.header import Encoded, JpegHeader, read_header
from catalog.image.memory import empty
from catalog.image.normalize import Normalize
from catalog.image.plan import Plan

#: A worker holds at most this many decoded pixels at once. A larger image goes to the CPU.
MOST_DECODED_PIXELS = 100_000_000


class _Jpeg(NamedTuple):
    slot: int
    data: Encoded
    header: JpegHeader


def render_on_device(plan: Plan, normalize: Normalize | None, device: torch.device) -> Tensor:
    dtype = normalize.dtype if normalize else torch.uint8
    batch = torch.empty((len(plan.selection), 3, *plan.size), dtype=dtype, device=device)
    jpegs = []
    for slot, image in plan.selection.images():
        if not isinstance(image, np.ndarray) and (header := _header_for_device(image)):
            jpegs.append(_Jpeg(slot, image, header))
        else:
            _render_on_cpu(plan, slot, image, normalize, batch)
    for group in _groups(jpegs):
        _render_group(plan, group, normalize, batch)
    return batch


def _header_for_device(data: Encoded) -> JpegHeader | None:
    header = read_header(data)
    # Only the CPU decides whether a file without an end is damaged.
    if header and header.is_whole and header.height * header.width <= MOST_DECODED_PIXELS:
        return header
    return None


def _groups(jpegs: list[_Jpeg]) -> Iterator[list[_Jpeg]]:
    group: list[_Jpeg] = []
    pixels = 0
    for jpeg in jpegs:
        area = jpeg.header.height * jpeg.header.width
        if pixels + area > MOST_DECODED_PIXELS:
            yield group
            group, pixels = [], 0
        group.append(jpeg)
        pixels += area
    if group:
        yield group


def _render_group(
    plan: Plan, group: list[_Jpeg], normalize: Normalize | None, batch: Tensor
) -> None:
    decoded = decode_all([as_stored(jpeg.data, jpeg.header) for jpeg in group], batch.device)
    images, placements = [], []
    for (slot, data, header), image in zip(group, decoded, strict=True):
        # The kernel reads by address, so it must never be given another size than it expects.
        if image is None or image.shape != (3, header.height, header.width):
            _render_on_cpu(plan, slot, data, normalize, batch)
        else:
            window = plan.window(slot, *header.upright_size)
            images.append(image)
            placements.append(Placement(slot, header.orientation, window, bool(plan.flips[slot])))
    if images:
        resize_into(batch, images, placements, plan.interpolation, normalize)


def _render_on_cpu(
    plan: Plan, slot: int, image: Encoded | Pixels, normalize: Normalize | None, batch: Tensor
) -> None:
    one = empty((1, 3, *plan.size), torch.uint8, pinned=batch.is_cuda)
    plan.render(slot, image, one.numpy()[0])
    one = one.to(batch.device, non_blocking=True)
    batch[slot] = (normalize.apply(one) if normalize else one)[0]
