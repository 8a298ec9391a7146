import numpy as np
import pytest

import catalog
from catalog.mappers import ImageTextMapper
from tests.support.data import photo_rows
from tests.support.tasks import npy, question_rows, register_rows, small_tokenizer


def captioned(*captions):
    rows = photo_rows(len(captions))
    return [row | {"caption": [text]} for row, text in zip(rows, captions, strict=True)]


def rejected_by_the_mapper(name):
    mapper, rejected = catalog.build_mapper(name), []
    for index, record in enumerate(catalog.get(name)):
        try:
            mapper(record)
        except catalog.BadRecordError:
            rejected.append(index)
    return rejected


def test_an_empty_caption_spoils_only_its_own_record(check, arrow_dataset):
    rows = photo_rows(3, captions=2)
    rows[0]["caption"][1], rows[2]["caption"][0] = "", " \t\n"

    report = check(arrow_dataset(rows, role="train"))

    assert (report["flagged"], report["sound"]) == ({"empty_text": ("fault", [1, 4])}, 4)


def test_a_cut_caption_is_a_note_from_the_first_token_too_many(check, arrow_dataset):
    name = arrow_dataset(captioned("dog " * 75, "dog " * 76, "dog"))

    report = check(name)

    assert (report["flagged"], report["sound"]) == ({"cut_text": ("note", [1])}, 3)
    assert report["summary"]["texts"]["tokens"]["max"] == 78
    assert check(name, "--mapper", "{max_length: 4}")["flagged"] == {"cut_text": ("note", [0, 1])}


def test_tokens_are_counted_under_the_options_that_a_subclass_fixes(check, arrow_dataset):
    @catalog.register_mapper("short")
    class Short(ImageTextMapper):
        def __init__(self, **options):
            super().__init__(max_length=4, **options)

    report = check(arrow_dataset(captioned("dog dog", "dog dog dog"), mapper={"type": "short"}))

    assert report["flagged"] == {"cut_text": ("note", [1])}
    assert report["summary"]["texts"]["token_limit"] == 4


def test_another_tokenizer_counts_its_own_special_tokens(check, arrow_dataset, tmp_path):
    tokenizer, texts = small_tokenizer("<s> $A </s>"), ["red red", "red red blue"]
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    fitting, longer = map(len, tokenizer(texts)["input_ids"])
    name = arrow_dataset(captioned(*texts), mapper={"max_length": fitting})

    report = check(name, "--tokenizer", tmp_path / "tokenizer")

    assert report["flagged"] == {"cut_text": ("note", [1])}
    assert report["summary"]["texts"]["tokens"]["max"] == longer


@pytest.mark.slow
def test_captions_that_noun_prompts_rejects_are_faults(check, arrow_dataset):
    mapper = {"type": "noun_prompts", "truncate": False, "max_length": 5, "reject_scripts": "Han"}
    name = arrow_dataset(captioned("a b c", "a b c d", "狗"), mapper=mapper, role="train")

    assert rejected_by_the_mapper(name) == [1, 2]
    assert check(name)["flagged"] == {"unusable": ("fault", [1, 2])}


@pytest.mark.parametrize(("role", "rejected"), [("train", [2, 3, 4]), ("eval", [2, 3])])
def test_questions_are_judged_as_the_instruction_mapper_does(check, tmp_path, role, rejected):
    rows = question_rows(
        ("What colour?", ["red"]),
        ("What colour?", ["red" + " red" * 30]),
        ("What colour?" * 30, ["red"]),
        ("What <image>?", ["red"]),
        ("What colour?", []),
    )
    mapper = {"tokenizer": small_tokenizer(), "template": "{image}{question} A:", "max_length": 20}
    name = register_rows(tmp_path, rows, role=role, evaluator="vqa", mapper=mapper)

    cut = {"cut_text": ("note", [1])} if role == "train" else {}
    assert rejected_by_the_mapper(name) == rejected
    assert check(name)["flagged"] == {"unusable": ("fault", rejected)} | cut


def test_without_a_tokenizer_everything_else_is_still_checked(check, tmp_path):
    rows = question_rows(("Why?", ["so"]), (" ", ["so"]), ("Who?", ["I"]))
    rows[2]["question_id"] = rows[0]["question_id"]

    assert check(register_rows(tmp_path, rows, evaluator="vqa"))["flagged"] == {
        "empty_text": ("fault", [1]),
        "repeated_id": ("fault", [2]),
        "no_tokenizer": ("note", []),
    }


def test_a_clip_s_text_has_only_the_room_that_the_frames_leave(check, tmp_path):
    tokenizer = small_tokenizer(cls_token="<s>", sep_token="</s>", pad_token="<unk>")
    rows = [
        {"video_id": f"v{n}", "caption": " red" * n, "features": npy(np.full((2, 3), n))}
        for n in (3, 4)
    ]
    mapper = {"type": "video_text", "tokenizer": tokenizer, "max_video_len": 4, "max_length": 10}
    name = register_rows(tmp_path, rows, mapper=mapper)

    assert catalog.build_mapper(name)(catalog.get(name)[0])["cmasks"].all()
    assert check(name)["flagged"] == {"cut_text": ("note", [1])}


@pytest.mark.parametrize(("role", "severity"), [("train", "note"), ("eval", "fault")])
def test_an_id_is_repeated_only_if_two_images_of_a_source_have_it(
    check, arrow_dataset, role, severity
):
    ids = ["coco_1", "vg_1", "coco_2", "coco_1"]
    rows = [row | {"image_id": id_} for row, id_ in zip(photo_rows(4, 2), ids, strict=True)]
    first = arrow_dataset(rows[:3], rows[3:], name="first", per="caption")
    other = arrow_dataset([photo_rows(1, first=9)[0] | {"image_id": "vg_1"}], per="caption")
    catalog.register("both", concat=[first, other], role=role)

    report = check("both")

    assert report["flagged"] == {"repeated_id": (severity, [6, 7])}
    reason = report["findings"]["repeated_id"]["examples"][0]["reason"]
    assert reason == "record 0 has the id 'coco_1' too"


def test_labels_are_held_against_the_classes_and_counted(check, tmp_path):
    labels = [0, 2, 3, -1, None, 2]
    rows = [
        {"image": r["image"], "class_id": n} for r, n in zip(photo_rows(6), labels, strict=True)
    ]
    metadata = {"thing_classes": ["cat", "dog", "eel"]}

    report = check(register_rows(tmp_path, rows, evaluator="classification", metadata=metadata))

    assert report["flagged"] == {"bad_label": ("fault", [2, 3, 4])}
    classes = report["summary"]["classes"]
    assert (classes["by_id"], classes["count"], classes["declared"]) == ({"0": 1, "2": 2}, 2, 3)


def test_a_classification_split_without_a_column_of_labels_fails(check, arrow_dataset):
    name = arrow_dataset(photo_rows(2), evaluator="classification")

    assert check(name)["flagged"] == {"bad_label": ("fault", [0, 1])}


@pytest.mark.parametrize("declared", [1, 9])
def test_a_count_that_differs_from_expect_fails_in_a_member_too(check, arrow_dataset, declared):
    name = arrow_dataset(photo_rows(8), expect=declared)
    catalog.register("part", subset={"of": name, "first": 2}, expect=2)

    for report in check(name, "part", "--sample", 1):
        message = report["findings"]["wrong_count"]["message"]
        assert message == f"mine has 8 records, but `expect` is {declared}"


def test_records_that_lack_what_the_mapper_needs_are_a_fault(check, arrow_dataset):
    name = arrow_dataset(captioned("a dog"), evaluator="classification")

    finding = check(name)["findings"]["cannot_map"]

    assert finding["severity"] == "fault"
    assert "class_id" in finding["message"]
