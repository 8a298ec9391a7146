import json
from itertools import combinations
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import catalog
from catalog.evaluators.vqa import accuracy, normalize
from tests.support.tasks import (
    question_rows,
    register_rows,
    small_tokenizer,
)

#: A question, its annotators' answers, its type, and a model's answer. That scores 1, 0.6, 0.3, 0.
CASES = [
    ("Red?", ["yes"] * 10, "yes/no", "Yes."),
    ("How many?", ["2", "two", *["3"] * 8], "number", "Two"),
    ("What?", ["dog", *["cat"] * 9], "other", "a dog"),
    ("Who?", ["man"] * 10, "other", "boy"),
]
SCORES = {"accuracy": 47.5, "accuracy_number": 60, "accuracy_other": 15, "accuracy_yes_no": 100}
REPLIES = {question: reply for question, *_, reply in CASES}


@pytest.fixture
def questions(tmp_path):
    """All about one image."""

    def make(answers=None, name="mine"):
        rows = question_rows(*(case[:2] for case in CASES))
        for n, row in enumerate(rows):
            row |= {"image_id": 9, "answer_type": CASES[n][2]}
            row["answers"] = answers[n] if answers else row["answers"]
        mapper = {"type": "instruction", "size": 8}
        return register_rows(tmp_path, rows, name=name, evaluator="vqa", mapper=mapper)

    return make


def model(batch):
    if isinstance(batch, list):
        return [{"answer": REPLIES[sample["question"]]} for sample in batch]
    return {"answer": [REPLIES[question] for question in batch["question"]]}


def evaluate(name, **options):
    return catalog.evaluate(name, model, batch_size=3, tokenizer=small_tokenizer(), **options)


def score(name, inputs, outputs):
    evaluator = catalog.build_evaluator(name)
    evaluator.process(inputs, outputs)
    return evaluator.evaluate()


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (" The\tRed\nBus. ", "red bus"),
        ("none", "0"),
        ("Ten or eleven", "10 or eleven"),
        ("3.5", "3.5"),
        ("5.", "5"),
        ("u.s.a.", "usa"),
        ("1,000", "1000"),
        ("1,000 t-shirts", "1000 tshirts"),
        ("t-shirt", "t shirt"),
        ("t-shirt - red", "tshirt red"),
        ("red,blue", "red blue"),
        ("10:45 & 5%", "10:45 & 5%"),
        ("dont", "don't"),
        ("couldnt've couldn'tve couldntve", "couldn't've couldn't've couldntve"),
        ("im its well shed man's", "im its well shed man's"),
        ("no" + "." * 33, "no."),
    ],
)
def test_answers_are_normalised_by_the_official_rules(answer, expected):
    assert normalize(answer) == expected


@given(st.lists(st.sampled_from("xyz"), min_size=4, max_size=10))
def test_accuracy_is_the_mean_over_the_subsets_that_lack_one_annotator(references):
    subsets = combinations(references, len(references) - 1)
    expected = mean(min(1, subset.count("x") / 3) for subset in subsets)
    assert accuracy("x", references, exact_if_unanimous=False) == pytest.approx(expected)


def test_with_few_annotators_it_is_the_share_who_agree():
    scores = [accuracy("x", list(text), exact_if_unanimous=False) for text in ("x", "y", "xy")]
    assert scores == [1, 0, 0.5]


@pytest.mark.parametrize("collate", [True, False])
def test_a_model_is_scored_overall_and_by_answer_type(questions, collate):
    assert evaluate(questions(), collate=collate) == {"vqa": SCORES}


def test_unanimous_answers_can_be_compared_exactly(questions):
    scores = evaluate(questions(), evaluator={"exact_if_unanimous": True})["vqa"]
    assert scores == SCORES | {"accuracy": 22.5, "accuracy_yes_no": 0}


@pytest.mark.parametrize(
    "keys",
    [
        ["question_id", "image_id", "answers", "answer_type"],
        ["question", "image_id", "answers", "answer_type"],
        ["question_id"],
        ["index"],
    ],
)
def test_each_question_counts_once_however_it_is_identified(questions, keys):
    records = [record | {"index": n} for n, record in enumerate(catalog.get(questions()))]
    records = [*records, records[0], records[0]]
    inputs = [{key: record[key] for key in keys} for record in records]
    assert score("mine", inputs, model(records)) == {"vqa": SCORES}


def test_datasets_may_share_question_ids(questions):
    catalog.register("both", concat=[questions(), questions([["?"]] * 4, name="other")])
    assert evaluate("both")["vqa"]["accuracy"] == 23.75
    with pytest.raises(catalog.CatalogError, match="id 70 is not one certain question"):
        score("both", None, [{"question_id": 70, "answer": "yes"}])


def test_the_results_file_can_be_scored_again(questions, tmp_path):
    evaluate(questions(), output_dir=tmp_path / "out")
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results[1] == {"question_id": 71, "answer": "Two"}
    assert score("mine", None, results[::-1]) == {"vqa": SCORES}


def test_a_split_without_answers_gives_only_the_file(questions, tmp_path):
    with pytest.warns(UserWarning, match="no answers to score"):
        assert evaluate(questions([[], None, [], []]), output_dir=tmp_path) == {}
    assert len(json.loads((tmp_path / "results.json").read_text())) == 4


def test_one_question_without_answers_is_named(questions):
    with pytest.raises(catalog.DataError, match=r"mine: .*no reference answer for record 2"):
        evaluate(questions([["a"], ["b"], [], ["d"]]))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"answer": [4, 5]}, "Give one decoded string"),
        ({"text": "yes"}, '"answer" is missing'),
        ({"answer": "yes", "question_id": 71}, "in the order of the inputs"),
    ],
)
def test_a_faulty_output_is_explained(questions, output, message):
    with pytest.raises(catalog.CatalogError, match=message):
        score(questions(), [catalog.get("mine")[0]], [output])
