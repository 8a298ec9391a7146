import json

import pytest
from typer.testing import CliRunner

import catalog
from catalog.cli import app
from catalog.models import DualEncoder
from tests.integrations.models.tiny import save_tiny
from tests.support.data import photo_rows, write_shard
from tests.support.processes import run_catalog, torchrun

# The entry's own mapper options must yield to the model's preprocessing.
DATASETS = """
datasets:
  mine:
    source: {format: arrow, files: mine.arrow}
    evaluator: retrieval
    mapper: {size: 40, normalize: true, max_length: 5}
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"))


@pytest.fixture
def expected(model, write_yaml, tmp_path):
    write_shard(tmp_path / "mine.arrow", photo_rows(13, captions=2))
    catalog.load_yaml(write_yaml(DATASETS))
    encoder = DualEncoder(model)
    return catalog.evaluate("mine", encoder, mapper=encoder.mapper)


def run_here(*arguments):
    return CliRunner().invoke(app, ["eval", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.mark.slow
def test_metrics_are_printed_as_a_table_or_as_json(model, expected):
    table = dict(map(str.split, run_here("mine", "--model", model).splitlines()))

    assert {key: float(value) for key, value in table.items()} == expected["recall"]
    assert json.loads(run_here("mine", "--model", model, "--json", "--batch-size", 3)) == expected


@pytest.mark.slow
def test_ranks_print_one_json_object_and_nothing_else(model, expected, tmp_path):
    command = ["-m", "catalog.cli", "eval", "mine", "--model", model, "--device", "cpu", "--json"]

    result = torchrun(2, *command, CATALOG_PATH=tmp_path / "datasets.yaml")

    assert json.loads(result.stdout) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo_vall"], 'Did you mean "demo_val"'),
        (["vlp_captioning_val"], "its evaluator is captioning"),
        (["vlp_val"], "cannot find"),
        (["demo_val", "--device", "gpu"], "not a device"),
    ],
)
def test_mistakes_are_found_before_the_model_is_loaded(tmp_path, arguments, message):
    with pytest.raises(catalog.CatalogError, match=message):
        run_here(*arguments, "--model", tmp_path)


@pytest.mark.reference
def test_siglip_reaches_the_recall_that_was_computed_without_us(real_data):
    reference = json.loads((real_data / "coco" / "reference.json").read_text())

    result = run_catalog(
        "eval", "coco_captions_val2017", "--model", reference["model"], "--json", timeout=3600
    )

    recall = json.loads(result.stdout)["recall"]
    del recall["irtr"]
    assert recall == pytest.approx(reference["recall"], abs=0.5)
