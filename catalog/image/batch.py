"""Makes a batch's pixels on the CPU: many at once in the native kernel, and the rest one by one."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from catalog import native
from catalog.columnar import arange
from catalog.image import kernel
from catalog.image.cpu import render
from catalog.image.gather import gather
from catalog.image.header import read_headers
from catalog.image.memory import empty
from catalog.image.normalize import Normalize
from catalog.image.plan import Plan
from catalog.image.steps import Flip
from catalog.permutation import Indices
from catalog.records.image_groups import ImageGroup, image_groups
from catalog.stopping import checkpoint


def render_on_cpu(plan: Plan, normalize: Normalize | None, *, pinned: bool = False) -> Tensor:
    """The whole batch. It is normalised if that can be done on the way, and else uint8."""
    normalize = normalize if kernel.supports(plan.interpolation) else None
    shape = len(plan.selection), 3, *plan.size
    batch = empty(shape, normalize.dtype if normalize else torch.uint8, pinned=pinned)
    for group in image_groups(plan.selection):
        render_group(plan, group, batch, group.slots, normalize)
        del group  # Or its files would stay in memory while the next ones are read.
    return batch


def render_group(
    plan: Plan, group: ImageGroup, batch: Tensor, rows: Indices, normalize: Normalize | None = None
) -> None:
    """Write the images into these rows of `batch`, and reject those that are unreadable."""
    if group.pixel_size and group.pixel_size == plan.ready_size:
        copy_pixels(group.addresses, plan.flips[group.slots], batch, rows, normalize)
        return
    is_left = np.full(len(group), True)
    if kernel.supports(plan.interpolation):
        is_left = _render_in_kernel(plan, group, batch, rows, normalize)
    for position in np.flatnonzero(is_left).tolist():
        slot = int(group.slots[position])
        checkpoint(partial(plan.selection.name, slot))
        try:
            pixels = render(group.image(position), partial(plan.window, slot), plan.interpolation)
        except ValueError as reason:
            plan.selection.reject(slot, reason)
            continue
        planes = (pixels[:, ::-1] if plan.flips[slot] else pixels).transpose(2, 0, 1)
        if normalize:
            batch[rows[position]] = normalize.apply(torch.from_numpy(planes.copy()[None]))[0]
        else:
            batch.numpy()[rows[position]] = planes


def copy_pixels(
    addresses: Indices,
    flips: NDArray[np.bool_],
    batch: Tensor,
    rows: Indices,
    normalize: Normalize | None = None,
) -> None:
    """Copy ready pixels of the batch's size into these rows. Normalising needs the kernel."""
    if native.kernel:
        kernel.copy(addresses, flips, batch, rows, normalize.levels if normalize else b"")
    elif not flips.any() and np.array_equal(rows, arange(len(batch))):
        gather(addresses, batch)
    else:
        pixels = empty((len(rows), *batch.shape[1:]), torch.uint8)
        gather(addresses, pixels)
        batch.numpy()[rows] = Flip().apply(pixels, flips).numpy()


def _render_in_kernel(
    plan: Plan, group: ImageGroup, batch: Tensor, rows: Indices, normalize: Normalize | None
) -> NDArray[np.bool_]:
    """Returns which images are left: other formats than JPEG, and damaged files."""
    if group.pixel_size:
        is_known = np.full(len(group), True)
        heights, widths = (np.full(len(group), side) for side in group.pixel_size)
        sources = kernel.Sources(group.addresses, group.sizes, kernel.PLANAR, heights, widths)
    else:
        headers = read_headers(group)
        is_known = headers.heights > 0
        if not is_known.any():
            return ~is_known
        group, headers = group.subset(is_known), headers.subset(is_known)
        stored = headers.heights, headers.widths, headers.orientations
        sources = kernel.Sources(group.addresses, group.sizes, kernel.JPEG, *stored)
        heights, widths = headers.upright_sizes
    is_left = ~is_known
    is_left[is_known] = kernel.render(
        sources,
        plan.windows(group.slots, heights, widths),
        plan.flips[group.slots],
        plan.interpolation,
        batch,
        rows[is_known],
        levels=normalize.levels if normalize else b"",
        name=lambda position: plan.selection.name(group.slots[position]),
    )
    return is_left
