import json

import pytest

import catalog

QUESTIONS = [{"question_id": n, "image_id": 9, "question": f"{n}?"} for n in (1, 2)]
ANNOTATIONS = [{"question_id": n, "answers": [{"answer": f"a{n}"}]} for n in (2, 1)]


def open_vqa(*files, images, **source):
    catalog.register("mine", source={"format": "vqa", "files": files, "images": images} | source)
    return catalog.get("mine")


@pytest.fixture
def write(tmp_path):
    def write(**lists):
        for key, items in lists.items():
            (tmp_path / f"{key}.json").write_text(json.dumps({"info": {}, key: items}))
        return [tmp_path / f"{key}.json" for key in lists]

    return write


def test_real_vqa_v2_files_are_joined_by_question_id(real_data):
    asked, answered = sorted((real_data / "vqa").glob("v2_*"))
    answers = {
        item["question_id"]: [each["answer"] for each in item["answers"]]
        for item in json.loads(answered.read_text())["annotations"]
    }
    records = open_vqa(asked, answered, images="/train2014")
    assert [(r["question_id"], r["question"], r["answers"], r["file_name"]) for r in records] == [
        (
            item["question_id"],
            item["question"],
            answers[item["question_id"]],
            f"/train2014/COCO_train2014_{item['image_id']:012}.jpg",
        )
        for item in json.loads(asked.read_text())["questions"]
    ]


def test_real_aokvqa_keeps_choices_and_direct_answers(real_data):
    path = real_data / "vqa/aokvqa_v1p0_val.json"
    records = open_vqa(path, images="/val2017")
    assert [(r["question_id"], r["choices"], r["answers"], r["file_name"]) for r in records] == [
        (i["question_id"], i["choices"], i["direct_answers"], f"/val2017/{i['image_id']:012}.jpg")
        for i in json.loads(path.read_text())
    ]


def test_order_does_not_matter_and_questions_of_one_image_stay_apart(write):
    files = write(annotations=ANNOTATIONS, questions=QUESTIONS)
    records = open_vqa(*files, images="/all", options={"image_prefix": "x_"})
    assert [(r["question"], r["answers"]) for r in records] == [("1?", ["a1"]), ("2?", ["a2"])]
    assert records[0]["file_name"] == "/all/x_000000000009.jpg"


def test_a_test_split_has_no_answers(write):
    assert [r["answers"] for r in open_vqa(*write(questions=QUESTIONS), images="/")] == [None] * 2


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"questions": QUESTIONS, "annotations": ANNOTATIONS[:1]}, "1, which no annotation"),
        ({"questions": QUESTIONS[:1], "annotations": ANNOTATIONS}, "2, which no file asks"),
        ({"questions": QUESTIONS * 2}, "repeats the question id 1"),
        ({"questions": QUESTIONS, "annotations": ANNOTATIONS * 2}, "repeats the question id 2"),
        ({"questions": [{"question": "?", "image": "a.jpg"}]}, "`format: json`"),
        ({"images": []}, "no list 'questions' or 'annotations'"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(write, lists, cause):
    with pytest.raises(catalog.DataError, match=f"mine: .*json.*{cause}"):
        open_vqa(*write(**lists), images="/")


def test_the_official_answer_types_reach_the_records(real_data):
    files = sorted((real_data / "vqa").glob("v2_*.json"))
    catalog.register("typed", source={"format": "vqa", "files": files, "images": "train2014"})
    annotations = json.loads(files[-1].read_text())["annotations"]
    expected = {each["question_id"]: each["answer_type"] for each in annotations}
    assert {r["question_id"]: r["answer_type"] for r in catalog.get("typed")} == expected
