import pytest

import catalog
from catalog.parallel import retry
from tests.support.data import photo_rows, write_coco


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CATALOG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(retry, "_PAUSES", (0.01,) * 5)


def _contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def photos(tmp_path):
    """Registers "mine": 12 loose images, in order. Gives their folder."""
    images = {f"{n}.jpg": row["image"] for n, row in enumerate(photo_rows(12))}
    source = write_coco(tmp_path / "data", images)
    catalog.register("mine", source=source, role="train", mapper={"size": 8})
    return tmp_path / "data/photos"


@pytest.fixture
def untouched(photos):
    """The same, and no test may leave a trace in the source."""
    before = _contents(photos.parent)
    yield photos
    assert _contents(photos.parent) == before
