"""A small sound source in each format, as bytes that a test can damage."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

import catalog
from tests.support.stored import require_parquet, stored_images
from tests.support.tables import as_csv


@dataclass(frozen=True)
class Sample:
    source: dict  #: Its paths are names in `files`.
    #: A name's ending tells how content that is not bytes gets written.
    files: dict

    def write(self, folder, **changed):
        for name, content in (self.files | changed).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(as_bytes(name, content))

    def read(self, folder):
        """All records, and the images that they embed."""
        keys = {"source": dict(self.source)}
        for key in self.source.keys() & {"images", "features"}:
            keys["source"][key] = folder / self.source[key]
        if "files" in self.source:
            keys["source"]["files"] = [folder / name for name in self.source["files"]]
        if "indices" in self.source:
            subset = self.source | {"of": "demo_val", "indices": folder / self.source["indices"]}
            keys = {"subset": subset}
        catalog.register("mine", override=True, **keys)
        records = catalog.get("mine")
        getattr(catalog.metadata("mine"), "thing_classes", None)
        is_embedded = "image" in records.shards[0].columns and "file_name" not in records[0]
        return list(records), stored_images(records) if is_embedded else None


def as_bytes(name, content):
    if isinstance(content, bytes):
        return content
    writers = {
        "json": lambda: json.dumps(content).encode(),
        "jsonl": lambda: "".join(f"{json.dumps(row)}\n" for row in _listed(content)).encode(),
        "csv": lambda: as_csv(map(_listed, _listed(content))).encode(errors="surrogatepass"),
        "tar": lambda: tar_of(content if isinstance(content, dict) else {}),
    }
    return writers.get(name.rpartition(".")[2], lambda: pickle.dumps(content, 2))()


def _listed(value):
    return value if isinstance(value, list) else [value]


def tar_of(members, layout=tarfile.PAX_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=layout) as archive:
        for name, content in members.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            info = tarfile.TarInfo(str(name).encode(errors="replace").decode())
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def _table(name, content, **source):
    kind = {"jsonl": "json", "tar": "webdataset"}.get(suffix := name.split(".")[1], suffix)
    return Sample({"format": kind, "files": [name]} | source, {name: content})


def _parquet(table, **source):
    file = io.BytesIO()
    require_parquet().write_table(table, file, compression="none", row_group_size=2)
    return _table("t.parquet", file.getvalue(), **source)


def _hub():
    notes = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}}}}
    table = pa.table({"img": [{"bytes": b"abc", "path": "a"}] * 3, "label": [0, 1, 1]})
    return _parquet(table.replace_schema_metadata({"huggingface": json.dumps(notes)}))


def _flowers(*, compressed):
    def mat(**variables):
        file = io.BytesIO()
        pytest.importorskip("scipy.io").savemat(file, variables, do_compression=compressed)
        return file.getvalue()

    files = {"l.mat": mat(labels=[1, 102, 7]), "s.mat": mat(tstid=[2], trnid=np.uint16([3, 1]))}
    return Sample(
        {"format": "flowers102", "files": [*files], "images": ".", "split": "train"}, files
    )


def _pixels(side):
    return np.arange(2 * 3 * side * side).astype(np.uint8).reshape(2, -1)


_PAIRS = [
    {"image": "é.jpg", "caption": 'a "cat", asleep', "label": 1, "pairindex": [1], "image_id": 7},
    {"image": "b.jpg", "caption": "two\nlines", "label": 2, "pairindex": [0, 2], "image_id": 8},
    {"image": "é.jpg", "caption": "a dog", "label": 3, "pairindex": [], "image_id": 7},
]
_CLIPS = [{"video_id": n, "caption": ["a", "b"], "start": [0], "end": 4} for n in range(2)]
_QUESTIONS = [{"question_id": n, "image_id": 9, "question": "why?"} for n in range(2)]
_ANSWERS = [{"question_id": n, "answers": [{"answer": "so"}], "answer_type": "x"} for n in range(2)]
_MEMBERS = {
    "a.jpg": b"first",
    "a.txt": b"a cat",
    "a.json": {"image_id": "x", "label": 1},
    f"{'é' * 60}.jpg": b"second" * 99,
    f"{'é' * 60}.json": {"caption": ["a dog"]},
}
_COCO = {
    "images": [{"id": n, "file_name": f"{n}.jpg", "width": 4} for n in range(2)],
    "annotations": [{"image_id": n % 2, "caption": "a café"} for n in range(3)],
}
_KARPATHY = [
    {"filename": "a.jpg", "filepath": "v", "split": s, "cocoid": 1, "sentences": [{"raw": "a cat"}]}
    for s in ("test", "val", "test")
]
_MAKERS = {
    "coco": lambda: _table("t.json", _COCO, format="coco"),
    "karpathy": lambda: _table("t.json", {"images": _KARPATHY}, format="karpathy", split="test"),
    "csv": lambda: _table("t.csv", [[*_PAIRS[0]], *([*row.values()] for row in _PAIRS)]),
    "csv of answers": lambda: _table(
        "t.csv", [["image", "question", "answers"], ["a.jpg", "why?", ["so", "it's"]]]
    ),
    "flickr": lambda: _table("t.flickr", b"a.jpg#0\ta cat\na.jpg#1\ta pet\nb.jpg#0\ta dog\n"),
    "json": lambda: _table("t.json", _PAIRS),
    "json of classes": lambda: _table(
        "t.json",
        {"rows": [{"image": "a.jpg", "class_name": "cat"}]},
        classes=["cat"],
        options={"key": "rows"},
    ),
    "json lines": lambda: _table("t.jsonl", _CLIPS, features="."),
    "parquet": lambda: _parquet(
        pa.Table.from_pylist(_PAIRS).append_column("sim", [[[0.5]] * 3]), columns={"score": "sim"}
    ),
    "hub parquet": _hub,
    "tar": lambda: _table("t.tar", _MEMBERS),
    "gnu tar": lambda: _table("t.tar", tar_of(_MEMBERS, tarfile.GNU_FORMAT)),
    "gzip": lambda: _table("t.tar", gzip.compress(tar_of(_MEMBERS), mtime=0)),
    "bzip2": lambda: _table("t.tar", bz2.compress(tar_of(_MEMBERS))),
    "xz": lambda: _table("t.tar", lzma.compress(tar_of(_MEMBERS))),
    "zstd": lambda: _table("t.tar", pa.compress(tar_of(_MEMBERS), "zstd", asbytes=True)),
    "caption files": lambda: Sample(
        {"format": "folder", "images": "."}, {"a.txt": "a café\n".encode(), "a.jpg": b"x"}
    ),
    "metadata": lambda: Sample({"format": "folder", "images": "."}, {"metadata.jsonl": _PAIRS}),
    "vqa": lambda: Sample(
        {"format": "vqa", "files": ["q.json", "a.json"], "images": "."},
        {"q.json": {"questions": _QUESTIONS}, "a.json": {"annotations": _ANSWERS}},
    ),
    "cifar": lambda: Sample(
        {"format": "cifar", "files": ["batch"]},
        {
            "batch": {b"labels": [1, 0], b"data": _pixels(32)},
            "meta": {b"label_names": [b"cat", b"dog"]},
        },
    ),
    "imagenet16": lambda: Sample(
        {"format": "imagenet16", "files": ["batch"], "options": {"first_classes": 2}},
        {
            "batch": {"labels": np.array([2, 1]), "data": _pixels(16)},
            "map_clsloc.txt": b"n01 1 kit_fox\nn02 2 setter\n",
        },
    ),
    "aircraft": lambda: Sample(
        {"format": "aircraft", "files": ["images_variant_val.txt"], "images": "."},
        {"images_variant_val.txt": b"01 A320\n02 DC 3\n", "variants.txt": b"A320\nDC 3\n"},
    ),
    "flowers102": lambda: _flowers(compressed=False),
    "compressed flowers102": lambda: _flowers(compressed=True),
    "indices": lambda: Sample({"indices": "i.txt"}, {"i.txt": b"4\n0\n10\n"}),
    "json indices": lambda: Sample(
        {"indices": "i.json", "key": "train"}, {"i.json": {"train": ["int", ["4", "10"]]}}
    ),
}
SAMPLES = tuple(_MAKERS)


@cache
def sample(name):
    return _MAKERS[name]()
