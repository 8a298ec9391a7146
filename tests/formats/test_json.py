import json

import pytest

import catalog
from tests.support.tables import open_table, pairs

ITEMS = [{"image": "é.jpg", "caption": "007"}, {"Text": ["a", "b"], "file_name": "c\\d.jpg"}]
LINES = "".join(json.dumps(item) + "\n" for item in ITEMS)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "rows.json"


@pytest.mark.parametrize(
    ("content", "source"),
    [
        (json.dumps(ITEMS), {}),
        ("\ufeff" + json.dumps(ITEMS, indent=2, ensure_ascii=False).replace("\n", "\r\n"), {}),
        (LINES, {}),
        ("\n" + LINES.replace("\n", "\r\n\r\n").strip(), {}),
        (LINES.encode("utf-16"), {"encoding": "utf-16"}),
        (json.dumps({"a": [{}], "rows": ITEMS, "z": 1}), {"options": {"key": "rows"}}),
    ],
)
def test_lists_and_lines_read_alike(file, content, source):
    records = open_table(file, content, **source)
    assert pairs(records) == [("é.jpg", "007"), ("c/d.jpg", "a"), ("c/d.jpg", "b")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(ITEMS)[:-1], "line 1: .* at the end"),
        (LINES + '{"image": "x', "line 3: Unterminated"),
        (json.dumps(ITEMS) * 2, "More follows"),
        (LINES + "[1]", "item 3: .* not a mapping"),
        (LINES + '{"image": "x"}', "item 3: .* no column for the caption"),
        (LINES + '{"image": "x", "caption": 7}', "item 3: the caption 7 is not text"),
        (LINES + '{"image": "x", "caption": "\\ud800"}', "item 3: .* valid Unicode"),
        (json.dumps({"rows": ITEMS}), "key: rows"),
        (LINES.encode("utf-16"), "`encoding`"),
    ],
)
def test_a_faulty_file_is_named_with_its_cause(file, content, cause):
    with pytest.raises(catalog.DataError, match=f"mine: .*rows.json.*{cause}"):
        open_table(file, content)


def test_a_null_caption_gives_no_record_but_a_warning_and_keeps_its_row(file, caplog):
    records = open_table(file, '{"image": "é.jpg", "caption": null}' + LINES, per="image")
    assert [(r["cur_id"], r["captions"]) for r in records] == [(1, ["007"]), (2, ["a", "b"])]
    assert "1 row(s) have no caption" in caplog.text


@pytest.mark.parametrize(("ids", "read"), [([1, None], [1, None]), ([1, "007"], ["1", "007"])])
def test_ids_are_numbers_only_if_all_are(file, ids, read):
    items = [{"image": "a", "question": "?", "question_id": id_} for id_ in ids]
    assert [record["question_id"] for record in open_table(file, json.dumps(items))] == read


def test_a_named_key_that_no_item_has_is_an_error(file):
    with pytest.raises(catalog.DataError, match='has the key "lable"'):
        open_table(file, LINES, columns={"label": "lable"})


def test_real_lavis_questions_give_one_record_each(real_data):
    path = real_data / "vqa/lavis.json"
    catalog.register("mine", source={"format": "json", "files": path, "images": "/c"}, role="train")
    assert [(r["file_name"], r["question"], r["answers"]) for r in catalog.get("mine")] == [
        (f"/c/{item['image']}", item["question"], item["answer"])
        for item in json.loads(path.read_text())
    ]


def test_real_msvd_captions_lead_to_their_features(real_data):
    path, folder = real_data / "video/msvd_testing_label.json", real_data / "video/msvd"
    source = {"format": "json", "files": path, "features": folder, "columns": {"video_id": "id"}}
    catalog.register("mine", source=source)
    records = catalog.get("mine")
    assert [r["captions"] for r in records] == [i["caption"] for i in json.loads(path.read_text())]
    assert {r["feature_file"] for r in records} >= {*map(str, folder.iterdir())}
