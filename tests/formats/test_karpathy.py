import json

import pytest

import catalog
from tests.support.stored import field, open_source


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Both files, with one image in each split."""
    monkeypatch.setenv("DATASET", str(tmp_path))
    (tmp_path / "karpathy").mkdir()
    images = [
        {"filename": f"{split}.jpg", "split": split, "imgid": n, "sentences": [{"raw": split}] * 2}
        for n, split in enumerate(["test", "restval", "val", "train"])
    ]
    coco = [image | {"filepath": "val2014", "cocoid": 40 + image["imgid"]} for image in images]
    for name, listed in {"coco": coco, "flickr30k": images}.items():
        (tmp_path / f"karpathy/dataset_{name}.json").write_text(json.dumps({"images": listed}))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "folder", "expected"),
    [
        ("coco_karpathy_train", "coco/val2014", [("restval", 41)] * 2 + [("train", 43)] * 2),
        ("coco_karpathy_val", "coco/val2014", [("val", 42)]),
        ("coco_karpathy_test", "coco/val2014", [("test", 40)]),
        ("flickr30k_train", "flickr30k/flickr30k-images", [("train", 3)] * 2),
        ("flickr30k_val", "flickr30k/flickr30k-images", [("val", 2)]),
        ("flickr30k_test", "flickr30k/flickr30k-images", [("test", 0)]),
    ],
)
def test_the_built_in_splits_take_their_own_images(root, name, folder, expected):
    assert [(r["file_name"], r["image_id"]) for r in catalog.get(name)] == [
        (f"{root}/{folder}/{split}.jpg", image_id) for split, image_id in expected
    ]


def test_the_real_file_gives_its_raw_sentences(real_data):
    path = real_data / "tables/dataset_flickr8k.json"
    records = open_source(format="karpathy", files=path, split="train")
    images = json.loads(path.read_text())["images"]
    assert field(records, "captions") == [field(image["sentences"], "raw") for image in images]


@pytest.mark.parametrize("split", ["tset", "train+tset"])
def test_a_split_that_the_file_lacks_is_an_error(root, split):
    with pytest.raises(catalog.DataError, match=r'mine: .*"tset". Did you mean "test"'):
        open_source(format="karpathy", files=root / "karpathy/dataset_coco.json", split=split)


def test_images_in_an_unusual_split_are_reported(root, caplog):
    path = root / "karpathy/dataset_coco.json"
    path.write_text(path.read_text().replace('"split": "val"', '"split": "train."'))
    assert len(open_source(format="karpathy", files=path, split="Train")) == 1
    assert "in the splits ['train.']" in caplog.text


def test_another_layout_is_named(real_data):
    path = real_data / "coco/annotations/captions_val2017.json"
    with pytest.raises(catalog.DataError, match=r"val2017.json, image 1: .*`filename`"):
        open_source(format="karpathy", files=path, split="val")


def test_val_and_valid_are_one_split(tmp_path):
    image = {"filename": "a.jpg", "imgid": 0, "split": "valid", "sentences": [{"raw": "a dog"}]}
    (tmp_path / "a.json").write_text(json.dumps({"images": [image]}))
    for split in ("val", "valid"):
        source = {"format": "karpathy", "files": [tmp_path / "a.json"], "split": split}
        catalog.register(split, source=source)
        assert catalog.get(split)[0]["captions"] == ["a dog"]
