"""Small real files for tests."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

CHECKOUT = Path(__file__).parents[2]


def photo(seed, size=(48, 36)):
    """A smooth picture that differs for each seed. `size` is (width, height)."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def photo_rows(count, captions=1, first=0):
    return [
        {
            "image": encoded(photo(n, (40 + n % 7 * 3, 30 + n % 5 * 6))),
            "caption": [f"picture {n} caption {k}" for k in range(captions)],
            "image_id": n,
        }
        for n in range(first, first + count)
    ]


def write_shard(path, rows, *, chunk=None, stream=False, compression=None):
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    options = pa.ipc.IpcWriteOptions(compression=compression)
    new = pa.ipc.new_stream if stream else pa.ipc.new_file
    with new(str(path), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=chunk)
    return path


def write_coco(folder, images, captions=1):
    """`images` maps file names to bytes, or to None for an absent file. Returns the `source`."""
    (folder / "photos").mkdir(parents=True)
    for name, data in images.items():
        if data is not None:
            (folder / "photos" / name).write_bytes(data)
    content = {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(images)],
        "annotations": [
            {"image_id": n, "caption": f"{name} caption {k}"}
            for k in range(captions)
            for n, name in enumerate(images)
        ],
    }
    (folder / "captions.json").write_text(json.dumps(content))
    return {"format": "coco", "files": [folder / "captions.json"], "images": folder / "photos"}


def vectors(shared, name):
    return json.loads((shared / "vectors" / f"{name}.json").read_text(encoding="utf-8"))
