"""Our loader on the same photographs, stored in other ways than Arrow."""

import contextlib
import io
import tarfile
from typing import Any

import pyarrow.parquet as pq

import catalog
from benchmarks.data import read_pairs, read_table
from benchmarks.jobs import Setting
from benchmarks.ours import loader_for
from catalog.commands.bench.meter import Batches


def from_tar(setting: Setting) -> Batches:
    with tarfile.open(setting.folder / "stored.tar", "w") as archive:
        for name, content in _files(setting).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return _load(setting, format="webdataset", files=["stored.tar"])


def from_parquet(setting: Setting) -> Batches:
    table = read_table(setting.folder).select(["image", "caption", "image_id"])
    pq.write_table(table, setting.folder / "stored.parquet", row_group_size=100)
    return _load(setting, format="parquet", files=["stored.parquet"])


def from_files(setting: Setting) -> Batches:
    (setting.folder / "stored").mkdir(exist_ok=True)
    for name, content in _files(setting).items():
        (setting.folder / "stored" / name).write_bytes(content)
    return _load(setting, format="folder", images="stored")


def _files(setting: Setting) -> dict[str, bytes]:
    return {
        f"{number:08}.{extension}": content
        for number, (image, caption) in enumerate(read_pairs(setting.folder))
        for extension, content in (("jpg", image), ("txt", caption.encode()))
    }


def _load(setting: Setting, **source: Any) -> Batches:
    with contextlib.chdir(setting.folder):
        catalog.register(source["format"], source=source, role="train", mapper=setting.options)
    return loader_for(source["format"], setting)
