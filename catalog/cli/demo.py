"""`catalog demo`: the main job from end to end."""

import time
from pathlib import Path
from typing import Annotated

import typer

from catalog.build import build_loader
from catalog.cli.listing import list_datasets
from catalog.progress import printable, progress

_SHOWN = 18


def demo(
    name: Annotated[str, typer.Argument(help="A split with captions.")] = "demo_train",
    picture: Annotated[Path, typer.Option(help="Where to save a batch.")] = Path("output/demo.png"),
) -> None:
    """List the catalog, stream one epoch of a split, and save a picture of a captioned batch."""
    from catalog.image.sheet import contact_sheet

    list_datasets()
    loader = build_loader(name, batch_size=64, drop_last=False)
    images, start = 0, time.perf_counter()
    with progress(name, len(loader.dataset), "images") as advance:
        for batch in loader:
            images += len(batch["image"])
            advance(len(batch["image"]))
    seconds = time.perf_counter() - start
    print(f"\n{name}: {images:,} images in {seconds:.1f} s, {images / seconds:,.0f} images/s")

    shown = build_loader(name, batch_size=_SHOWN, drop_last=False, normalize=False, dtype=None)
    batch = next(iter(shown))
    sheet = contact_sheet(batch["image"], [captions[0] for captions in batch["captions"]])
    picture.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(picture)
    print(f"Saved one batch as {printable(picture)}")
