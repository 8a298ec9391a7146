import pytest
import torch

import catalog

INPUTS = [{"class_id": 0}, {"class_id": 1}]
FIRST, SECOND = ({"pred_class": row} for row in torch.eye(2))


@pytest.fixture
def evaluator():
    return catalog.build_evaluator("demo_val", type="classification")


@pytest.mark.parametrize("tag", ["retrieval", "classification", "captioning"])
def test_without_samples_there_is_a_warning_and_no_metric(tag):
    evaluator = catalog.build_evaluator("demo_val", type=tag)
    evaluator.process([], [])

    with pytest.warns(UserWarning, match="demo_val: there are no samples"):
        assert evaluator.evaluate() == {}


def test_predictions_add_up_until_a_reset(evaluator):
    evaluator.process(INPUTS, [FIRST, SECOND])
    assert evaluator.evaluate()["class"]["top1"] == 100
    evaluator.process(INPUTS, [SECOND, FIRST])
    assert evaluator.evaluate()["class"]["top1"] == 50

    evaluator.reset()
    evaluator.process(INPUTS, [SECOND, FIRST])
    assert evaluator.evaluate()["class"]["top1"] == 0


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (INPUTS, [FIRST], "1 outputs for 2 samples"),
        (INPUTS, [FIRST, None], "item 1 of the outputs is None"),
        (INPUTS, [FIRST, {"logits": 1}], r'"pred_class" is missing \(found: logits\)'),
        (INPUTS, None, "the outputs are None"),
        (INPUTS, torch.eye(2), "the outputs are of the type Tensor. Give a dict"),
        (torch.eye(2), [FIRST, SECOND], "the inputs are of the type Tensor"),
        ({"image": torch.eye(2)}, [FIRST, SECOND], 'Keep its "index"'),
        ({"index": [0, 1], "class_id": [0]}, [FIRST, SECOND], '1 values in "class_id" for 2'),
        ([{"image_id": [1, 2]}], [FIRST], r"\[1, 2\] is not an id"),
    ],
)
def test_a_sample_without_a_prediction_is_an_error(evaluator, inputs, outputs, message):
    with pytest.raises(catalog.CatalogError, match=f"^demo_val: .*{message}"):
        evaluator.process(inputs, outputs)


def test_a_swallowed_error_cannot_turn_into_a_partial_score(evaluator):
    evaluator.process(INPUTS, [FIRST, SECOND])
    with pytest.raises(catalog.CatalogError):
        evaluator.process(INPUTS, [FIRST])

    with pytest.raises(catalog.CatalogError, match="1 outputs for 2 samples"):
        evaluator.evaluate()
    evaluator.reset()
    evaluator.process(INPUTS, [FIRST, SECOND])
    assert evaluator.evaluate()["class"]["top1"] == 100
