import logging

import pytest
import torch
from detectron2.data import build_detection_test_loader
from detectron2.evaluation import (
    DatasetEvaluator,
    DatasetEvaluators,
    inference_on_dataset,
    print_csv_format,
)
from detectron2.evaluation.testing import flatten_results_dict

import catalog
from tests.support.data import photo_rows, write_shard

TAGS = ["retrieval", "classification", "captioning"]


def model(inputs):
    """Takes each odd image for the even one before it."""
    ids = inputs["image_id"] if isinstance(inputs, dict) else [x["image_id"] for x in inputs]
    return [
        {
            "caption": {
                "image_ids": id_,
                "image_embeds": [torch.eye(12)[[id_]]],
                "text_embeds": torch.eye(12)[[id_ // 2 * 2] * 2],
                "caption_ids": [id_] * 2,
            },
            "pred_class": torch.eye(12)[id_ // 2 * 2],
            "image_id": id_,
            "captioning_text": f"picture {id_ // 2 * 2} caption 0",
        }
        for id_ in ids
    ]


@pytest.fixture
def split(tmp_path):
    rows = [row | {"label": row["image_id"]} for row in photo_rows(12, captions=2)]
    files = [write_shard(tmp_path / "mine.arrow", rows)]
    source = {"format": "arrow", "files": files, "columns": {"class_id": "label"}}
    catalog.register("mine", source=source, evaluator="retrieval", mapper={"size": 8})
    return "mine"


def stock_loader(name):
    return build_detection_test_loader(catalog.get(name), mapper=catalog.build_mapper(name))


def list_loader(name):
    return catalog.build_loader(name, batch_size=5, collate=False)


def batch_loader(name):
    return catalog.build_loader(name, batch_size=5)


@pytest.mark.parametrize("tag", TAGS)
def test_evaluators_are_detectron2s_kind(split, tag):
    assert isinstance(catalog.build_evaluator(split, type=tag), DatasetEvaluator)


@pytest.mark.parametrize("load", [stock_loader, list_loader, batch_loader])
def test_detectron2_runs_combines_and_prints_them(split, load, tmp_path, caplog):
    evaluators = [catalog.build_evaluator(split, type=tag, output_dir=tmp_path) for tag in TAGS]

    results = inference_on_dataset(model, load(split), DatasetEvaluators(evaluators))
    with caplog.at_level(logging.INFO, "detectron2"):
        print_csv_format(results)

    assert (results["recall"]["ir1"], results["class"]["top1"]) == (50, 50)
    assert results["Bleu_1"] == pytest.approx(7 / 8)
    assert {type(value) for value in flatten_results_dict(results).values()} == {float}
    assert "copypaste: irtr,ir1,ir5,ir10,tr1,tr5,tr10" in caplog.messages
    assert (tmp_path / "results.json").exists()


def test_evaluate_takes_detectron2s_evaluators(split):
    combined = DatasetEvaluators([catalog.build_evaluator(split, type=tag) for tag in TAGS[:2]])

    assert [*catalog.evaluate(split, model, collate=False, evaluator=combined)] == [
        "recall",
        "class",
    ]
