"""The same rows give the same batches, whatever holds them."""

import json

import nltk
import pytest
import torch

import catalog
from tests.support.cli import pack
from tests.support.data import photo_rows, write_shard
from tests.support.stored import open_source, write_hub_parquet, write_tar
from tests.support.tasks import small_tokenizer

IMAGES = [row["image"] for row in photo_rows(5)]
TASKS = {
    "image_text": [{"caption": f"photo {n}"} for n in range(5)],
    "classification": [{"caption": "a photo", "class_id": n % 2} for n in range(5)],
    "instruction": [{"question": f"What {n}?", "answers": ["red"]} for n in range(5)],
}


def in_tar(folder, rows):
    samples = [{"__key__": f"{n}", "jpg": IMAGES[n], "json": row} for n, row in enumerate(rows)]
    return {"format": "webdataset", "files": write_tar(folder / "0.tar", samples)}


def in_parquet(folder, rows):
    columns = {"image": IMAGES} | {key: [row[key] for row in rows] for key in rows[0]}
    path = write_hub_parquet(folder / "0.parquet", columns, image="image")
    return {"format": "parquet", "files": path}


def in_folder(folder, rows):
    for n, image in enumerate(IMAGES):
        (folder / f"{n}.jpg").write_bytes(image)
    lines = (json.dumps({"file_name": f"{n}.jpg"} | row) for n, row in enumerate(rows))
    (folder / "metadata.jsonl").write_text("\n".join(lines))
    return {"format": "folder", "images": folder}


def tensors(name, task, **options):
    text = {"tokenizer": small_tokenizer()} if task != "classification" else {}
    mapper = {"type": task, "size": 16} | text
    [batch] = catalog.build_loader(name, batch_size=5, mapper=mapper, **options)
    batch = batch | batch.get("tokens", {})
    return {k: v for k, v in batch.items() if torch.is_tensor(v) and k != "image_key"}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("store", [in_tar, in_parquet, in_folder])
def test_batches_equal_those_from_arrow_also_once_packed(tmp_path, store, task):
    rows = [{"image": i, "caption": "x"} | row for i, row in zip(IMAGES, TASKS[task], strict=True)]
    columns = {key: key for key in TASKS[task][0]}
    shard = write_shard(tmp_path / "0.arrow", rows)
    catalog.register("arrow", source={"format": "arrow", "files": shard, "columns": columns})
    open_source(**store(tmp_path, TASKS[task]))
    for name in ("mine", pack("mine", tmp_path / "packed")):
        torch.testing.assert_close(tensors(name, task), tensors("arrow", task), rtol=0, atol=0)


@pytest.mark.parametrize("store", [in_tar, in_parquet, in_folder])
def test_partners_are_found_among_stored_images(tmp_path, store, real_data, monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [str(real_data / "nltk_data")])
    rows = [{"caption": f"a {noun}"} for noun in ("dog", "cat", "dog", "cat", "car")]
    open_source(**store(tmp_path, rows))
    mapper = {"type": "noun_prompts", "size": 16, "recipe": "stretch", "cross_image": True}
    [batch] = catalog.build_loader("mine", batch_size=5, mapper=mapper, train=True, shuffle=False)
    assert torch.equal(batch["cross_image"], batch["image"][[2, 3, 0, 1, 4]])


def test_a_real_table_of_urls_points_to_img2dataset(real_data):
    path = real_data / "tables/Validation_GCC-1.1.0-Validation.tsv"
    named = {"header": False, "columns": {"caption": "column0", "image": "column1"}}
    for keys in ({}, named):
        with pytest.raises(catalog.DataError, match=r"mine: .*tsv, line 1: .*img2dataset"):
            open_source(format="csv", files=path, **keys)
