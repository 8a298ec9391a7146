"""Register your own files, in a format of your own, and load them.

The "dataset" is a folder of pictures and a text file with lines of `name<TAB>caption`.
"""

import tempfile
from pathlib import Path

import pyarrow as pa
from PIL import Image

import catalog
from catalog.formats import SourceFiles


@catalog.register_format("tabbed")
def read_tabbed(source: SourceFiles) -> pa.Table:
    """Read the lines into a table, which is cached until a file or this function changes."""
    rows = [line.split("\t") for path in source.files for line in path.read_text().splitlines()]
    return pa.table({"image": [name for name, _ in rows], "caption": [text for _, text in rows]})


def write_pictures(folder: Path) -> None:
    colours = ["red", "green", "blue", "gold"]
    for colour in colours:
        Image.new("RGB", (80, 60), colour).save(folder / f"{colour}.png")
    (folder / "captions.txt").write_text("".join(f"{c}.png\tall {c}\n" for c in colours))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_pictures(folder)
        source = {"format": "tabbed", "files": [folder / "captions.txt"], "images": folder}
        catalog.register("colours", source=source, role="train")
        for batch in catalog.build_loader("colours", batch_size=2, size=32):
            print(batch["image"].shape, batch["captions"])
