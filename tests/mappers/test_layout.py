import pickle

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import catalog
from catalog.mappers import InstructionMapper
from catalog.mappers.layout import Layout
from tests.support.compare import assert_same
from tests.support.data import photo_rows
from tests.support.tasks import npy, question_rows, register_rows, small_tokenizer


@pytest.fixture(
    params=["classification", "image_text", "instruction", "noun_prompts", "video_text"]
)
def dataset(request, tmp_path):
    """Registers eight records that suit each mapper. The one at `bad` is unreadable."""
    tokenizer = small_tokenizer(cls_token="<s>", sep_token="</s>", pad_token="<unk>")
    options = {
        "instruction": {"size": 8, "tokenizer": tokenizer},
        "video_text": {"max_video_len": 2, "max_length": 9, "tokenizer": tokenizer, "mask": "full"},
    }.get(request.param, {"size": 8})

    def make(bad=None):
        rows = question_rows(*((f"What{' red' * n}?", ["red"]) for n in range(8)))
        for n, row in enumerate(rows):
            row |= {"caption": ["red"] * (1 + n % 3), "features": npy(np.eye(2)), "class_id": n}
            row |= {"image": b"?", "features": b"?"} if n == bad else {}
        mapper = {"type": request.param} | options
        return register_rows(tmp_path, rows, role="train", per="image", mapper=mapper)

    return make


def tensors_in(value):
    if isinstance(value, dict):
        return [tensor for item in value.values() for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def test_samples_are_cut_on_the_device_with_a_fixed_number_of_torch_calls(dataset, monkeypatch):
    name, calls, split = dataset(), [], Layout.split

    class Counting(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls[-1] += 1
            return function(*args, **kwargs or {})

    def counted(*arguments):
        calls.append(0)
        with Counting():
            return split(*arguments)

    def first(size, device):
        options = {"device": device, "collate": False, "workers": 0, "shuffle": False}
        return next(iter(catalog.build_loader(name, batch_size=size, **options)))

    expected = [tensor.shape for sample in first(8, "cpu") for tensor in tensors_in(sample)]
    monkeypatch.setattr(Layout, "split", counted)
    first(2, "meta")  # A tensor on this device has no values, so reading one back would raise.
    tensors = [tensor for sample in first(8, "meta") for tensor in tensors_in(sample)]

    assert [(tensor.shape, tensor.is_meta) for tensor in tensors] == [(s, True) for s in expected]
    assert calls[0] == calls[1] > 0


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_batch_with_a_bad_record_is_collated_once(dataset, monkeypatch, device):
    collated, make_batch = [], Layout._batch
    monkeypatch.setattr(Layout, "_batch", lambda *args: collated.append(1) or make_batch(*args))
    loader = catalog.build_loader(dataset(bad=3), batch_size=8, max_bad=1, device=device)

    [batch] = loader

    assert (loader.bad_records, len(batch["index"]), len(collated)) == (1, 8, 1)


def test_workers_and_pickled_mappers_give_the_same(dataset):
    name = dataset()
    plain = catalog.build_loader(name, batch_size=3, workers=0)
    expected = list(plain)

    for worker_type in ("thread", "process"):
        with catalog.build_loader(name, batch_size=3, workers=3, worker_type=worker_type) as loader:
            assert_same(list(loader), expected)
    record = plain.dataset[5]
    assert_same(pickle.loads(pickle.dumps(plain.mapper))(record, 1), plain.mapper(record, 1))


def test_a_sample_keeps_its_records_fields_as_they_are(tmp_path):
    name = register_rows(tmp_path, [row | {"score": 0.1} for row in photo_rows(2)])
    [samples], [batch] = (
        catalog.build_loader(name, batch_size=2, collate=c) for c in (False, True)
    )

    assert [sample["score"] for sample in samples] == [0.1, 0.1]
    assert_same(batch["score"], torch.tensor([0.1, 0.1]))


def test_token_keys_of_different_lengths_are_refused(tmp_path):
    [record] = catalog.get(register_rows(tmp_path, question_rows(("Why?", ["red"]))))
    mapper = InstructionMapper(tokenizer=small_tokenizer(), size=8)
    sample = mapper(record)

    with pytest.raises(catalog.ConfigError, match=r'"attention_mask".*differs.*"input_ids"'):
        mapper.collate([sample | {"input_ids": sample["input_ids"][1:]}])
