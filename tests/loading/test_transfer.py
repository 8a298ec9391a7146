"""Moving batches, with the meta device in place of a GPU."""

from collections import ChainMap, OrderedDict, UserDict, defaultdict, namedtuple
from collections.abc import Mapping, MutableMapping
from types import MappingProxyType
from unittest.mock import Mock

import pytest
import torch
from torch.fx.immutable_collections import immutable_dict, immutable_list

import catalog
from catalog.loading.base import FetchResult
from catalog.loading.transfer import Transfer, move_tensors

META = torch.device("meta")
Pair = namedtuple("Pair", ["image", "text"])


class DictWithName(dict):
    def __init__(self, items, name):
        super().__init__(items)
        self.name = name


class ListWithName(list):
    def __init__(self, items, name):
        super().__init__(items)
        self.name = name


class ReadOnly(Mapping):
    def __init__(self, items, name):
        self._items, self.name = items, name

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class Writable(ReadOnly, MutableMapping):
    """Its shallow copies share their items."""

    def __setitem__(self, key, value):
        self._items[key] = value

    def __delitem__(self, key):
        del self._items[key]


class Restored(ReadOnly):
    """Its shallow copies share their attributes."""

    def __setstate__(self, state):
        self.__dict__ = state


class Computed(ReadOnly):
    def __getitem__(self, key):
        return self._items[key] + 1


class OwnAttributes(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


class ItemsAsAttributes(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class Frozen(dict):
    def __copy__(self):
        return self

    def __setitem__(self, key, value):
        raise NotImplementedError


def delivered(batch):
    """`batch` as a loader's consumer gets it."""
    transfer = Transfer(META)
    return transfer.receive(transfer.send(lambda: FetchResult(batch, []))).batch


@pytest.mark.parametrize(
    "kind",
    [dict, OrderedDict, UserDict, ChainMap, MappingProxyType, Frozen, immutable_dict],
)
def test_a_mapping_keeps_its_type_and_the_original_stays(kind):
    original = kind({"text": "a", "image": torch.ones(2), "more": [kind({"mask": torch.ones(1)})]})

    moved = delivered(original)

    assert type(moved) is type(moved["more"][0]) is kind
    assert list(moved) == ["text", "image", "more"]
    assert moved["text"] == "a"
    assert moved["image"].device == moved["more"][0]["mask"].device == META
    assert original["image"].is_cpu
    assert original["more"][0]["mask"].is_cpu


@pytest.mark.parametrize("kind", [list, tuple, Pair._make, immutable_list, torch.return_types.max])
def test_a_sequence_keeps_its_type_and_the_original_stays(kind):
    original = kind([torch.ones(2), "a"])

    moved = delivered(original)

    assert type(moved) is type(original)
    assert (moved[0].device, moved[1]) == (META, "a")
    assert original[0].is_cpu


@pytest.mark.parametrize("kind", [DictWithName, ReadOnly, Writable, Restored, ListWithName])
def test_a_users_container_keeps_its_attributes(kind):
    items = {0: torch.ones(2)} if issubclass(kind, Mapping) else [torch.ones(2)]
    original = kind(items, "mine")

    moved = delivered(original)

    assert (type(moved), moved.name, moved[0].device) == (kind, "mine", META)
    assert original[0].is_cpu


def test_a_defaultdict_keeps_its_default():
    moved = delivered(defaultdict(list, image=torch.ones(2)))

    assert (moved["image"].device, moved["absent"]) == (META, [])


@pytest.mark.parametrize("kind", [OwnAttributes, ItemsAsAttributes])
def test_items_that_are_attributes_too_move_as_one(kind):
    original = kind({"image": torch.ones(2)})

    moved = delivered(original)

    assert moved.image is moved["image"]
    assert (moved.image.device, original.image.device.type) == (META, "cpu")


def test_a_mapping_that_cannot_be_made_again_arrives_as_a_dict():
    moved = delivered(Computed({"image": torch.ones(2)}, "mine"))

    assert (type(moved), moved["image"].device) == (dict, META)


def test_a_tokenizers_output_moves_with_its_encodings():
    transformers = pytest.importorskip("transformers")
    tokenizers = pytest.importorskip("tokenizers")
    encoding = tokenizers.Tokenizer(tokenizers.models.WordLevel({"cat": 0}, "cat")).encode("cat")
    original = transformers.BatchEncoding({"input_ids": [encoding.ids]}, [encoding], "pt")
    original["labels"] = original["input_ids"]

    moved = delivered({"tokens": original})["tokens"]

    assert type(moved) is transformers.BatchEncoding
    assert moved.input_ids.device == moved.labels.device == META
    assert (moved.tokens(0), moved.n_sequences) == (["cat"], 1)
    assert original.input_ids.is_cpu


def test_a_processors_and_a_models_output_keep_their_types():
    transformers = pytest.importorskip("transformers")
    from transformers.modeling_outputs import BaseModelOutput

    features = transformers.BatchFeature({"pixel_values": torch.ones(2)})
    output = BaseModelOutput(last_hidden_state=torch.ones(2), hidden_states=(torch.ones(2),))

    moved_features, moved = delivered([features, output])

    assert (type(moved_features), type(moved)) == (type(features), type(output))
    assert moved_features.pixel_values.is_meta
    assert moved.last_hidden_state is moved["last_hidden_state"] is moved[0]
    assert moved.last_hidden_state.device == moved.hidden_states[0].device == META
    assert features.pixel_values.is_cpu
    assert output.last_hidden_state.is_cpu
    assert output["last_hidden_state"].is_cpu


def test_a_loader_moves_the_mappings_in_a_users_samples(captions):
    def mapper(record):
        return {"tokens": UserDict(input_ids=torch.ones(3))}

    loader = catalog.build_loader(
        captions, batch_size=2, mapper=mapper, collate=False, device="meta"
    )
    tokens = next(iter(loader))[0]["tokens"]

    assert (type(tokens), tokens["input_ids"].device) == (UserDict, META)


def test_what_is_already_on_the_device_is_neither_copied_nor_handed_to_torch(monkeypatch):
    samples = [{"image": image, "text": ["a"]} for image in torch.ones(4, 3, device=META)]
    monkeypatch.setattr(torch.Tensor, "to", Mock(side_effect=AssertionError))

    assert move_tensors(samples, META) is samples


def test_the_consumers_stream_is_recorded_once_for_each_storage(monkeypatch):
    images, masks, ids = torch.ones(4, 3), torch.ones(4, 2), torch.ones(5)
    samples = [{"image": images[n], "tokens": UserDict(mask=masks[n])} for n in range(4)]
    samples[3]["ids"] = ids
    recorded = []
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda self, stream: recorded.append(self))

    made = Transfer(torch.device("cuda", 0)).receive((FetchResult(samples, []), Mock()))

    assert made.batch is samples
    addresses = [tensor.untyped_storage().data_ptr() for tensor in recorded]
    assert sorted(addresses) == sorted(whole.data_ptr() for whole in (images, masks, ids))
