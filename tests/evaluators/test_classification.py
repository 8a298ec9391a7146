import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics.functional.classification import multiclass_accuracy

import catalog
from tests.support.data import vectors


def accuracy(*calls):
    evaluator = catalog.build_evaluator("demo_val", type="classification")
    for inputs, outputs in calls:
        evaluator.process(inputs, outputs)
    return evaluator.evaluate()["class"]


def as_batch(logits, class_ids):
    return {"class_id": torch.as_tensor(class_ids)}, {"pred_class": torch.as_tensor(logits)}


def as_lists(logits, class_ids):
    outputs = [{"pred_class": torch.as_tensor(row)} for row in logits]
    return [{"class_id": class_id} for class_id in class_ids], outputs


@pytest.mark.parametrize("layout", [as_batch, as_lists])
def test_upstream_vectors(shared, layout):
    file = vectors(shared, "classification_topk")
    for case in file["cases"]:
        found = accuracy(
            *(layout(batch["logits"], batch["class_ids"]) for batch in case["batches"])
        )
        assert found == pytest.approx(case["expected"], abs=file["absolute_tolerance"]), case[
            "name"
        ]


@given(
    seed=st.integers(0, 2**32),
    classes=st.integers(2, 12),
    batch_size=st.integers(1, 30),
    layout=st.sampled_from([as_batch, as_lists]),
    dtype=st.sampled_from([torch.bfloat16, torch.float16, torch.float32]),
)
def test_accuracy_agrees_with_torchmetrics(seed, classes, batch_size, layout, dtype):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.rand(23, classes, generator=generator).argsort().float()  # Without ties.
    labels = torch.randint(classes, (23,), generator=generator)
    expected = {
        f"top{k}": 100
        * float(multiclass_accuracy(logits, labels, classes, "micro", min(k, classes)))
        for k in (1, 5)
    }

    found = accuracy(*map(layout, logits.to(dtype).split(batch_size), labels.split(batch_size)))

    assert found == pytest.approx(expected, abs=1e-4)


def test_a_tied_wrong_class_outranks_the_right_one():
    assert accuracy(as_batch(torch.zeros(6, 6), range(6))) == {"top1": 0, "top5": 0}


def test_classes_may_be_masked_with_minus_infinity():
    assert accuracy(as_batch([[-torch.inf, 0.0]] * 2, [1, 0])) == {"top1": 50, "top5": 100}


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([as_batch([[0, torch.nan]], [0])], "NaN"),
        ([as_batch([[0, torch.inf]], [0])], "infinity"),
        ([as_batch([[0.0, 1]], [2])], "is 2, but .* classes 0 to 1"),
        ([as_batch([[0.0, 1]], [-1])], "is -1"),
        ([as_batch([[0.0, 1]], [0, 1])], "1 rows .* for 2 samples"),
        ([as_batch([1, 0], [0, 1])], r"shape \[2\]. It must be \[samples, classes\]"),
        ([as_lists([1], [0])], r"shape \[\]. It must be \[classes\]"),
        ([as_batch([[0.0, 1]], [0]), as_batch([[0.0, 1, 2]], [0])], r"lengths \[2, 3\]"),
        ([([{"index": 4}], [{"pred_class": torch.ones(2)}])], 'record 4: "class_id" is missing'),
    ],
)
def test_unusable_logits_and_labels_are_errors_that_name_the_cause(calls, message):
    with pytest.raises(catalog.CatalogError, match=f"^demo_val: .*{message}"):
        accuracy(*calls)
