"""Datasets in the peers' containers, written by the peers' own writers."""

import numpy as np
import pyarrow as pa
import pytest

import catalog


def write_tar(path, samples, **options):
    with (
        path.open("wb") as file,
        pytest.importorskip("webdataset").TarWriter(file, **options) as writer,
    ):
        for sample in samples:
            writer.write(sample)
    return path


def require_parquet():
    """conda-forge's pyarrow-core is built without it."""
    return pytest.importorskip("pyarrow.parquet", exc_type=ImportError)


def write_hub_parquet(path, columns, **features):
    """A feature is "image", or a list of class names."""
    require_parquet()
    datasets = pytest.importorskip("datasets")
    types = datasets.Features.from_arrow_schema(pa.table(columns).schema)
    for name, kind in features.items():
        types[name] = datasets.Image() if kind == "image" else datasets.ClassLabel(names=kind)
    table = pa.table(types.encode_batch(columns), schema=types.arrow_schema)
    # Left to itself, datasets pickles the table for a fingerprint, which fails with pyarrow 24.
    datasets.Dataset(table, fingerprint="none").to_parquet(path)
    return path


def open_source(per="image", **source):
    catalog.register("mine", source=source, per=per, override=True)
    return catalog.get("mine")


def stored_images(records):
    selection = records.select(np.arange(len(records)))
    images = [bytes(image) for _, image in selection.images()]
    selection.raise_if_rejected()
    return images


def field(records, name):
    return [record[name] for record in records]
