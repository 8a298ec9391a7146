"""Cards without a browser: as lines for the terminal, and as one picture."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageOps

from catalog.image.sheet import contact_sheet
from catalog.progress import printable
from catalog.showing.cards import Card, Panel

_CELL = 224
_BLANK = 250, 250, 252
_COLUMNS = 6


def lines(cards: Sequence[Card]) -> Iterator[str]:
    for card in cards:
        yield f"record {card.index}"
        for side, panel in card.panels.items():
            for label, text in _texts(panel):
                yield f"  {'-> ' if side == 'mapped' else ''}{_one_line(f'{label}: {text}')}"


def sheet(cards: Sequence[Card]) -> Image.Image:
    """A cell for each picture. Every card takes equally many, so that like stands above like."""
    groups = [[*_cells(card)] for card in cards]
    each = max(map(len, groups))
    cells = [cell for own in groups for cell in own + [(None, "")] * (each - len(own))]
    pixels = torch.from_numpy(np.stack([np.asarray(_squared(image)) for image, _ in cells]))
    columns = each * max(1, _COLUMNS // each)
    return contact_sheet(pixels.permute(0, 3, 1, 2), [text for _, text in cells], columns, _CELL)


def _texts(panel: Panel) -> Iterator[tuple[str, str]]:
    if panel.problem:
        yield "unreadable", panel.problem
    yield from panel.texts
    yield from ((row.label, row.text) for row in panel.tokens)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _cells(card: Card) -> Iterator[tuple[Image.Image | None, str]]:
    for side, panel in card.panels.items():
        # A prompt's start is the same in every record, so what is supervised says more.
        rows = [row.text[max(0, row.text.find("[[")) :] for row in panel.tokens]
        said = next(iter(rows + [text for _, text in panel.texts]), "")
        said = f"unreadable: {panel.problem}" if panel.problem else said
        first = panel.pictures[0].image if panel.pictures else None
        yield first, _one_line(f"{card.index if side == 'stored' else side}: {said}")
        yield from ((picture.image, picture.label) for picture in panel.pictures[1:])


def _squared(image: Image.Image | None) -> Image.Image:
    if image is None:
        return Image.new("RGB", (_CELL, _CELL), _BLANK)
    method = Image.Resampling.NEAREST if max(image.size) < _CELL else Image.Resampling.BICUBIC
    # At least one pixel each way, which ImageOps.pad does not ensure for a thin strip.
    width, height = (max(1, side * _CELL // max(image.size)) for side in image.size)
    return ImageOps.pad(image.resize((width, height), method), (_CELL, _CELL), color=_BLANK)
