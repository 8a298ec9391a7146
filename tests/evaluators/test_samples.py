"""Each sample counts once, whichever loader delivers it."""

import zlib

import pytest
import torch
from torch.utils.data import DistributedSampler

import catalog
from tests.support.data import photo_rows


def embedding(text):
    return torch.randn(6, generator=torch.Generator().manual_seed(zlib.crc32(text.encode())))


def model(samples):
    """Half knows which image a caption belongs to."""
    images = [embedding(str(sample["image"].sum())) for sample in samples]
    return [
        {
            "image_embeds": image,
            "text_embeds": torch.stack([image + embedding(text) for text in sample["captions"]]),
        }
        for sample, image in zip(samples, images, strict=True)
    ]


def score(samples, outputs=None, **options):
    evaluator = catalog.build_evaluator("demo_val", **options)
    evaluator.process(samples, outputs or model(samples))
    return evaluator.evaluate()


def from_our_loader(name):
    return next(iter(catalog.build_loader(name, batch_size=999, collate=False, size=8)))


def from_a_stock_loader(name):
    return [*map(catalog.build_mapper(name, size=8), catalog.get(name))]


@pytest.mark.parametrize("load", [from_our_loader, from_a_stock_loader])
@pytest.mark.parametrize("per", ["image", "caption"])
def test_padded_shares_score_like_the_plain_split(arrow_dataset, load, per):
    rows = [row | {"image_id": f"photo-{n}x"} for n, row in enumerate(photo_rows(13, captions=3))]
    expected = score(from_our_loader(arrow_dataset(rows, name="plain")))
    samples = load(arrow_dataset(rows, per=per))
    padded = [samples[n] for rank in range(8) for n in DistributedSampler(samples, 8, rank)]

    assert len(padded) > len(samples)
    assert score(padded) == expected
    assert 0 < expected["recall"]["ir1"] < 100


def test_a_caption_that_an_image_has_twice_counts_twice(arrow_dataset):
    rows = photo_rows(13, captions=2)
    without = score(from_our_loader(arrow_dataset(rows, name="without")))
    rows[0]["caption"] += rows[0]["caption"]
    expected = score(from_our_loader(arrow_dataset(rows, name="plain")))

    assert score(from_our_loader(arrow_dataset(rows, per="caption"))) == expected != without


@pytest.mark.parametrize("load", [from_our_loader, from_a_stock_loader])
def test_distinct_images_that_share_an_id_are_an_error(arrow_dataset, load):
    [photo] = photo_rows(1)  # Even with the same pixels and captions.
    name = arrow_dataset([photo | {"image_id": "coco_7"}], [photo | {"image_id": "vg_7"}])

    with pytest.raises(catalog.DataError, match="two different images have the id 7"):
        score(load(name))


def test_with_nothing_but_ids_the_predictions_tell_a_repeat_from_a_clash():
    def output(id_, image, text):
        return {"image_id": id_, "image_embeds": image, "text_embeds": text[None]}

    a, b = embedding("a"), embedding("b")
    plain = [output(1, a, a), output(2, b, a)]
    rounded = output(torch.tensor(1), a.bfloat16(), a.bfloat16())

    assert score(None, [*plain, rounded]) == score(None, plain)
    with pytest.raises(catalog.CatalogError, match="id 1 came twice, with different predictions"):
        score(None, [*plain, output(1, b, b)])
    with pytest.raises(catalog.DataError, match="two different images have the id 1"):
        score([{"index": 0}, {"index": 1}], [output(1, a, a), output(1, b, b)])


@pytest.mark.parametrize("key", ["index", "file_name", "image_id", "cur_id"])
def test_any_identity_makes_a_repeated_label_count_once(key):
    samples = [{key: n, "class_id": n} for n in (0, 1, 0, 0)]
    outputs = [{"pred_class": torch.tensor([1.0, 0])}] * 4

    assert score(samples, outputs, type="classification")["class"]["top1"] == 50


def test_outputs_in_another_order_than_the_inputs_are_an_error():
    outputs = [{"image_id": id_, "pred_class": torch.ones(2)} for id_ in (2, 1)]

    with pytest.raises(catalog.CatalogError, match="for the id 1 has the id 2"):
        score([{"image_id": 1}, {"image_id": 2}], outputs, type="classification")
