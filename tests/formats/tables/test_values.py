import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import catalog
from catalog.formats.tables.values import CONVERTERS
from tests.support.tables import as_csv, open_table


@pytest.fixture
def record(tmp_path):
    def read(row, **source):
        return open_table(tmp_path / "t.csv", as_csv([row, row.values()]), **source)[0]

    return read


def test_a_prepared_pair_table_is_parsed_as_data(record):
    extras = {"label": -1, "entity": "dog,cat", "pairindex": [3, 0], "pairentity": ["dog", "it's"]}
    found = record({"image_id": "a.jpg", "caption": "[1]", "other": "x"} | extras)
    assert found.items() >= (extras | {"file_name": "/photos/a.jpg", "captions": ["[1]"]}).items()
    assert "other" not in found


@given(st.lists(st.text("a'\"\\, []é\n")))
def test_any_list_of_words_that_python_writes_is_read_back(words):
    assert CONVERTERS["pairentity"].convert(repr(words)) == words


@pytest.mark.parametrize("words", [["cat", "dog"], ["it's", "a"], ["a word"] * 30])
def test_the_words_of_a_printed_numpy_array_are_never_joined(record, words):
    with pytest.raises(catalog.DataError, match=r"line 2: the answers .* with commas"):
        record({"image": "a", "question": "?", "answers": np.array(words)})


def test_a_cell_is_never_evaluated(record, tmp_path):
    code = f"['a', open({str(tmp_path / 'made')!r}, 'w')]"
    with pytest.raises(catalog.DataError, match=r"line 2: the pairentity .* plain values"):
        record({"image": "a", "caption": "b", "pairentity": code})
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("cell", "answers"), [("yes", ["yes"]), ("2", ["2"]), ("['a', 'b']", ["a", "b"]), ("", None)]
)
def test_a_bare_answer_is_one_answer(record, cell, answers):
    found = record({"image": "a", "Question": "?", "answer": cell, "text": "no caption"})
    assert found["answers"] == answers
    assert "captions" not in found


@pytest.mark.parametrize("label", ["1.5", "1.000", "cat", "1e3", "9" * 30])
def test_a_label_that_is_no_integer_is_refused_unless_left_out(record, label):
    row = {"image": "a", "caption": "b", "label": label}
    with pytest.raises(catalog.DataError, match=r"whole number.*label: null"):
        record(row)
    assert "label" not in record(row, columns={"label": None})


@pytest.mark.parametrize("names", [("caption", "Title"), ("caption", "Caption ")])
def test_two_candidates_for_one_field_need_a_choice(record, names):
    row = {"image": "a"} | dict(zip(names, ["first", "second"], strict=True))
    with pytest.raises(catalog.DataError, match=r"could be the caption.*columns"):
        record(row)
    assert record(row, columns={"caption": names[1]})["captions"] == ["second"]


def test_beside_a_path_image_id_is_an_id_and_named_columns_pass_through(record):
    row = {"image_id": "007", "filepath": "a", "text": "b", "Score": "1.50"}
    found = record(row, columns={"score": "score"})
    assert (found["image_id"], found["file_name"], found["score"]) == ("007", "/photos/a", "1.50")


def test_a_table_of_urls_points_to_a_downloader(record):
    with pytest.raises(catalog.DataError, match=r"only 'url', 'caption'.*img2dataset"):
        record({"url": "x", "caption": "b"})


def test_classes_complete_a_labelled_table(record):
    classes = ["cat", "dog"]
    by_name = record(
        {"image": "a", "label": "dog"}, classes=classes, columns={"class_name": "label"}
    )
    assert by_name == record({"image": "a", "class_id": 1}, classes=classes)
    assert (by_name["class_id"], by_name["class_name"]) == (1, "dog")
    for row in ({"class_id": 2}, {"class_name": "dot"}):
        with pytest.raises(catalog.DataError, match=r"line 2: .*`classes`"):
            record({"image": "a"} | row, classes=classes)
