import json

import pytest

import catalog
from tests.support.data import write_coco


def test_real_coco_agrees_with_its_json(real_data):
    content = json.loads((real_data / "coco/annotations/captions_val2017.json").read_text())
    expected = [
        (
            image["id"],
            str(real_data / "coco/val2017" / image["file_name"]),
            [a["caption"] for a in content["annotations"] if a["image_id"] == image["id"]],
        )
        for image in content["images"]
    ]
    records = catalog.get("coco_captions_val2017")
    assert [(r["image_id"], r["file_name"], r["captions"]) for r in records] == expected
    assert len(records) == 200


def test_the_main_job_runs_on_real_photographs(real_data):
    batches = list(catalog.build_loader("coco_captions_train2017", batch_size=32))
    shapes = [(b["image"].shape, b["tokens"]["input_ids"].shape) for b in batches]
    assert shapes == [((32, 3, 224, 224), (32, 77))] * 7


@pytest.fixture
def file(tmp_path):
    catalog.register("mine", source=write_coco(tmp_path, {"a.jpg": None, "é b.jpg": None}, 2))
    return tmp_path / "captions.json"


def test_a_bom_and_windows_line_ends_change_nothing(file):
    expected = list(catalog.get("mine"))
    text = json.dumps(json.loads(file.read_text()), indent=2, ensure_ascii=False)
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert list(catalog.get("mine")) == expected
    assert expected[1]["captions"] == ["é b.jpg caption 0", "é b.jpg caption 1"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-9].encode(), "whole JSON file"),
        (lambda text: text.encode("utf-16"), "encoding"),
        (lambda text: text.replace('"caption"', '"bbox"').encode(), "`caption`"),
        (lambda text: text.replace('"id": 1', '"id": 0').encode(), "id 0 twice"),
        (lambda text: text.replace('"image_id": 1', '"image_id": 9').encode(), "image id 9"),
    ],
)
def test_a_faulty_file_is_named_with_its_cause(file, change, cause):
    file.write_bytes(change(file.read_text()))
    with pytest.raises(catalog.DataError) as error:
        catalog.get("mine")
    for fragment in ("mine", str(file), cause):
        assert fragment in str(error.value)
