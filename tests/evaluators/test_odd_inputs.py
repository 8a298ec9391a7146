"""Whatever inputs and outputs hold, the outcome is finite metrics or our own error."""

import json
import math
import random
from itertools import product

import pytest
import torch

import catalog
from tests.support.odd_values import ODD_VALUES, PLAIN

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")

IDS = {"index": [0, 1], "image_id": [0, 1]}
#: A sound batch for each evaluator, as inputs and outputs.
BATCHES = {
    "retrieval": (
        IDS | {"captions": [["a"], ["b"]]},
        {"image_embeds": torch.eye(2), "text_embeds": torch.eye(2)[:, None]},
    ),
    "classification": (IDS | {"class_id": [0, 1]}, {"pred_class": torch.eye(2)}),
    "captioning": (IDS, {"captioning_text": ["a cat", "a dog"]}),
    "vqa": (
        IDS | {"question_id": [0, 1], "question": ["a", "b"], "answers": [["a"], ["b"]]},
        {"answer": ["a", "a"]},
    ),
}
#: What else is read. All evaluators identify samples by the same code, so one stands for all.
OTHER_KEYS = {
    "retrieval": ("caption_rows", "image_ids caption caption_ids video_embeds"),
    "classification": ("image_key file_name arr_id cur_id video_id captions", "image_id"),
    "captioning": ("", "image_id"),
    "vqa": ("answer_type", "question_id"),
}


@pytest.fixture
def name(arrow_dataset):
    return arrow_dataset([{"image": b"", "caption": "a cat", "image_id": n} for n in range(2)])


def is_scored(name, tag, inputs, outputs, **options):
    try:
        evaluator = catalog.build_evaluator(name, type=tag, **options)
        evaluator.process(inputs, outputs)
        metrics = evaluator.evaluate()
    except catalog.CatalogError:
        return False
    except Exception as error:
        error.add_note(f"{inputs!r:.300}\n{outputs!r:.300}")
        raise
    groups = [group.values() if isinstance(group, dict) else [group] for group in metrics.values()]
    assert all(math.isfinite(score) for group in groups for score in group), (inputs, outputs)
    return True


def as_samples(batch):
    return [{key: values[slot] for key, values in batch.items()} for slot in range(2)]


@pytest.mark.slow
@pytest.mark.parametrize("side", [0, 1], ids=["inputs", "outputs"])
@pytest.mark.parametrize("tag", BATCHES)
def test_any_value_of_any_field(name, tag, side):
    outcomes = set()
    for key, value in product([*BATCHES[tag][side], *OTHER_KEYS[tag][side].split()], ODD_VALUES):
        batch, samples = [*map(dict, BATCHES[tag])], [*map(as_samples, BATCHES[tag])]
        if tag == "retrieval":
            batch[1]["text_embeds"] = torch.eye(2)
        batch[side][key] = samples[side][0][key] = value
        anonymous = [{k: v for k, v in s.items() if k not in IDS or k == key} for s in samples[0]]
        for call in batch, samples, (anonymous, samples[1]):
            outcomes.add(is_scored(name, tag, *call))
    assert outcomes == {True, False}


@pytest.mark.parametrize("rows", [[0, 1, 2], [0, 1, -1], [0, 1, 0.5]])
def test_a_caption_of_no_sample_is_an_error_and_not_left_out(rows):
    outputs = {"image_embeds": torch.eye(2), "text_embeds": torch.ones(3, 2)}
    with pytest.raises(catalog.CatalogError, match="caption_rows"):
        catalog.build_evaluator("demo_val").process(IDS | {"caption_rows": rows}, outputs)


@pytest.mark.slow
@pytest.mark.parametrize("tag", ["captioning", "vqa"])
def test_any_text_is_scored_and_saved(name, tag, tmp_path):
    rng = random.Random(0)
    pieces = [*"aZ1 .,'-/|&;#<>_\n\0\x1c\x85\xa0ß٣İ\ud800😀"]
    pieces += ["n't", "|||", "&amp;", "http://", "1/2"]
    inputs, [key] = BATCHES[tag]
    for _ in range(150):
        texts = ["".join(rng.choices(pieces, k=rng.randrange(8))) for _ in range(2)]
        assert is_scored(name, tag, inputs, {key: texts}, output_dir=tmp_path)
        saved = json.loads((tmp_path / "results.json").read_text())
        assert len(saved) == 2


@pytest.mark.parametrize("tag", ["captioning", "vqa"])
def test_references_come_from_a_split_of_any_kind_or_are_reported_missing(tag):
    inputs, outputs = {"index": [0, 1], "image_id": [0, 1]}, BATCHES[tag][1]
    names = [name for name in catalog.names() if name.startswith("demo") and "val" in name]
    assert True in {is_scored(name, tag, inputs, outputs) for name in names}


def test_any_file_of_references(name, tmp_path):
    path = tmp_path / "references.json"
    catalog.register("told", concat=[name], metadata={"gt_json": str(path)})
    sound = [{"image_id": n, "caption": "a cat"} for n in range(2)]
    values = [value for value in PLAIN if not isinstance(value, bytes)]
    documents = [
        *values,
        *({"annotations": value} for value in values),
        *({"annotations": [sound[0], value]} for value in values),
        *({"annotations": [sound[0], sound[1] | {k: v}]} for k in sound[1] for v in values),
    ]
    whole = json.dumps({"annotations": sound}).encode()
    files = [json.dumps(document).encode() for document in documents]
    files += [whole[:cut] + b"\xff" * (cut % 2) for cut in range(len(whole))]
    files += [b'{"info": ' + b"[" * 100_000, whole.decode().encode("utf-16")]
    outcomes = set()
    for content in files:
        path.write_bytes(content)
        outcomes.add(is_scored("told", "captioning", *BATCHES["captioning"]))
    assert outcomes == {True, False}
