"""Draws a batch as one picture, for people to look at."""

import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

_GAP, _LINE, _LINES, _LETTER = 12, 16, 3, 6.5


def contact_sheet(
    images: Tensor, captions: Sequence[str], columns: int = 6, cell: int = 224
) -> Image.Image:
    """A grid of uint8 `[B, 3, H, W]` images, each above its caption."""
    columns = min(columns, len(images))
    across, down = cell + _GAP, cell + _LINES * _LINE + 2 * _GAP
    size = columns * across + _GAP, -(-len(images) // columns) * down + _GAP
    sheet = Image.new("RGB", size, (232, 234, 238))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for slot, (pixels, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = _GAP + slot % columns * across, _GAP + slot // columns * down
        picture = Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())
        scale = cell / max(picture.size)
        fitted = round(picture.width * scale), round(picture.height * scale)
        sheet.paste(picture.resize(fitted, Image.Resampling.BILINEAR), (left, top))
        lines = textwrap.wrap(
            caption, int(cell / _LETTER) + 2, max_lines=_LINES, placeholder=" ..."
        )
        for number, line in enumerate(lines):
            draw.text((left, top + cell + 5 + number * _LINE), line, "black", font)
    return sheet
