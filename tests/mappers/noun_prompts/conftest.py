from itertools import count

import nltk
import pyarrow as pa
import pytest
from PIL import Image

import catalog
from tests.support.data import write_shard


@pytest.fixture(autouse=True)
def _no_nltk_data(monkeypatch):
    """A test that does not ask for NLTK's data thereby shows that its options need none."""
    monkeypatch.setattr(nltk.data, "path", [])


@pytest.fixture
def nltk_data(_no_nltk_data, shared):
    nltk.data.path.append(str(shared / "data" / "nltk_data"))
    return nltk.data.path[0]


@pytest.fixture
def table(tmp_path):
    """Registers a training split from its columns. Image n is a file of the grey level n."""
    numbers = count()

    def make(captions, *, images=None, shards=1, per="caption", **columns):
        name, images = f"table{next(numbers)}", images or range(len(captions))
        for level in images:
            Image.new("RGB", (12, 10), (level,) * 3).save(tmp_path / f"{level}.png")
        rows = pa.table({"image": [f"{n}.png" for n in images], "caption": captions, **columns})
        size = -(-len(rows) // shards)
        files = [
            write_shard(tmp_path / f"{name}_{n}.arrow", rows.slice(n * size, size))
            for n in range(shards)
        ]
        source = {"format": "arrow", "files": files, "images": tmp_path}
        catalog.register(
            name,
            source=source | {"columns": {column: column for column in columns}},
            role="train",
            per=per,
            mapper={"type": "noun_prompts", "recipe": "stretch", "size": 8, "normalize": False},
        )
        return name

    return make


@pytest.fixture
def epochs():
    """Gives the batches of some epochs, each of which holds the whole dataset in order."""

    def load(name, count=1, **options):
        options = {"batch_size": len(catalog.get(name)), "workers": 0, "shuffle": False} | options
        loader = catalog.build_loader(name, **options)
        return [batch for _ in range(count) for batch in loader]

    return load
