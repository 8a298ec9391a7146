"""The 2-D attention masks over the joint sequence: CLS, V video slots, SEP, then the text."""

import torch
from torch import Tensor

from catalog.core.errors import ConfigError
from catalog.core.validation import require_choice

KINDS = ("full", "textgen", "videogen")


def attention_masks(
    vmasks: Tensor, cmasks: Tensor, kind: str = "full", *, device: torch.device | str | None = None
) -> Tensor:
    """Build the attention masks of N sequences with V video slots and L positions in all.

    Args:
        vmasks: `[N, V]`, true for real frames.
        cmasks: `[N, L - V]`, true for CLS, both SEPs and the real text tokens.
        kind: "full" lets all real positions see each other. "textgen" makes the text causal and
            hides it from the video. "videogen" makes the video causal and hides it from the text.
        device: Where to build the masks. Default: the device of the inputs.

    Returns:
        bool `[N, L, L]`. Rows are queries, columns are keys, and true means visible.
    """
    kind = require_choice("mask", kind, KINDS)
    vmasks, cmasks = vmasks.bool(), cmasks.bool()
    _validate(vmasks, cmasks)
    real = torch.cat([cmasks[:, :1], vmasks, cmasks[:, 1:]], dim=1)
    real = real.to(device or real.device, non_blocking=True)
    count, length = real.shape
    positions = torch.arange(length, device=real.device)
    # Whatever the `kind`, a padding position attends to what CLS does: row 0 of the pattern.
    pattern = _pattern(kind, positions, vmasks.shape[1] + 1)
    rows = pattern.index_select(0, (positions * real).ravel())
    masks = rows.view(count, length, length)
    masks.view(torch.uint8).bitwise_and_(real.view(torch.uint8)[:, None])  # Faster than on bool.
    return masks


def _pattern(kind: str, positions: Tensor, sep: int) -> Tensor:
    """`[L, L]`: the mask of a sequence without padding, whose middle SEP is at `sep`."""
    query, key = positions[:, None], positions[None]
    if kind == "textgen":
        return key <= query.clamp(min=sep)
    if kind == "videogen":
        return (key == 0) | (key > sep) | ((key <= query) & (query <= sep))
    return positions.new_ones(len(positions), len(positions), dtype=torch.bool)


def _validate(vmasks: Tensor, cmasks: Tensor) -> None:
    if not (vmasks.ndim == cmasks.ndim == 2 and len(vmasks) == len(cmasks)):
        raise ConfigError(
            f"vmasks is {list(vmasks.shape)} and cmasks is {list(cmasks.shape)}. "
            "Give [N, V] and [N, L - V], with a row of each for every text."
        )
    for name, mask in (("vmasks", vmasks), ("cmasks", cmasks)):
        gaps = (mask[:, 1:] > mask[:, :-1]).any(dim=1)
        if gaps.any():
            row = int(gaps.nonzero()[0])
            raise ConfigError(f"row {row} of {name} has a gap. Put all padding at the end.")
    if cmasks.shape[1] < 3 or not cmasks[:, 2].all():
        raise ConfigError("a row of cmasks has fewer than 3 tokens. Mark CLS and both SEPs too.")
