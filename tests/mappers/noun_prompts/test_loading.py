import pickle
import shutil

import nltk
import pytest
import torch
from PIL import Image
from torchvision import transforms

import catalog
from catalog.core.rng import KeyedRng
from catalog.mappers.noun_prompts import nouns as noun_cache
from catalog.mappers.noun_prompts import partners as entity_index
from catalog.mappers.noun_prompts.nouns import Tagger
from tests.support.compare import assert_same
from tests.support.processes import run

EVERYTHING = {"multi_label": 3, "cross_image": True, "use_distilbert": False}
CAPTIONS = ["a dog on a bed", "The puppy's ball.", "a man and a cat", "kittens", "", "a red bus"]


@pytest.fixture
def coco(real_data, nltk_data):
    subset = {"of": "coco_captions_train2017", "first": 24}
    catalog.register("coco", subset=subset, mapper={"type": "noun_prompts", "size": 32})
    return "coco"


@pytest.fixture
def tagged(monkeypatch):
    """The texts that this process tags."""
    texts, tag = [], Tagger.__call__
    monkeypatch.setattr(
        Tagger, "__call__", lambda self, text: texts.append(text) or tag(self, text)
    )
    return texts


def one_by_one(mapper, records):
    keys = KeyedRng.of_records(0, 0, range(len(records))).keys.tolist()
    samples = [mapper(record, key) for record, key in zip(records, keys, strict=True)]
    return mapper.collate(samples) | {"index": torch.arange(len(records))}


@pytest.mark.parametrize("options", [{}, EVERYTHING, {"train": False}, {"use_entity": False}])
def test_records_mapped_singly_equal_the_batch(coco, epochs, options):
    [batch] = epochs(coco, **options)

    assert_same(one_by_one(catalog.build_mapper(coco, **options), catalog.get(coco)), batch)


def test_records_with_listed_partners_or_none_equal_the_batch(nltk_data, table, epochs):
    lists = {
        "pairindex": [[1, 2], [1], *[None] * 4],
        "pairentity": [["a", "b"], ["c"], *[None] * 4],
    }
    name = table(CAPTIONS, label=[1, None] * 3, **lists)

    [batch] = epochs(name, **EVERYTHING)

    assert_same(one_by_one(catalog.build_mapper(name, **EVERYTHING), catalog.get(name)), batch)


def test_a_hand_made_record_is_mapped_like_the_datasets_own(coco):
    mapper, record = catalog.build_mapper(coco, **EVERYTHING), catalog.get(coco)[3]

    by_hand = mapper({"file_name": record["file_name"], "captions": record["captions"]}, key=5)

    del by_hand["image_key"]
    assert_same(by_hand, {key: value for key, value in mapper(record, 5).items() if key in by_hand})


def test_an_edited_caption_gets_its_own_nouns_and_partner(nltk_data, table):
    name = table(CAPTIONS)
    loader = catalog.build_loader(name, batch_size=2, **EVERYTHING)

    sample = loader.mapper(loader.dataset[0] | {"captions": ["a bus in the rain"]})

    assert sample["nouns"] == ["bus", "rain"]
    assert (sample["cross_entity"], sample["cross_image"].max()) == ("A photo of bus", 5)


@pytest.mark.slow
def test_batches_are_the_same_with_any_workers(coco, epochs):
    options = EVERYTHING | {"batch_size": 6, "shuffle": True}
    first, second = (epochs(coco, 2, **options)[n : n + 4] for n in (0, 4))

    assert_same(epochs(coco, workers=2, **options), first)
    spawned = {"workers": 1, "worker_type": "process", "start_method": "spawn"}
    assert_same(epochs(coco, **spawned, **options), first)
    assert first[0]["prompts"] != second[0]["prompts"]


def test_torchs_own_loader_can_run_a_mapper_that_was_never_bound(nltk_data, table):
    name = table(CAPTIONS)
    mapper = catalog.build_mapper(name, **EVERYTHING)
    loader = torch.utils.data.DataLoader(
        catalog.get(name), batch_size=None, collate_fn=mapper, num_workers=2
    )

    samples = list(loader)

    assert samples[0]["nouns"] == ["dog", "bed"]
    assert [int(sample["cross_image"].max()) for sample in samples] == [1, 0, 3, 2, 4, 5]


def test_the_default_pixels_are_deits_with_imagenets_statistics(coco, epochs):
    [ours] = epochs(coco)
    [same] = epochs(coco, mapper="image_text", recipe="deit", size=32, normalize=True)
    record = catalog.get(coco)[0]
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    expected = normalize(transforms.Compose(steps)(Image.open(record["file_name"])))

    evaluated = catalog.build_mapper(coco, train=False, size=224)(record)["image"]

    assert_same(ours["image"], same["image"])
    assert (evaluated - expected).abs().mean() < 0.03


def test_the_cross_image_has_an_augmentation_of_its_own(coco, epochs):
    catalog.register("alone", subset={"of": coco, "first": 1})

    [batch] = epochs("alone", cross_image=True)

    assert not torch.equal(batch["image"], batch["cross_image"])


def test_each_distinct_caption_is_tagged_once(nltk_data, table, epochs, tagged, monkeypatch):
    monkeypatch.setattr(noun_cache, "_PART", 4)
    name = table(["a dog", *CAPTIONS * 3])

    [batch] = epochs(name, multi_label=1)
    loader = catalog.build_loader(name, batch_size=2, word_type="noun_phrase")

    assert pickle.loads(pickle.dumps(loader.mapper))(loader.dataset[-1])["nouns"] == ["red bus"]
    assert sorted(tagged) == sorted(["a dog", *CAPTIONS])
    for text, nouns in zip(batch["raw_caption"][:7], batch["nouns"][:7], strict=True):
        tags = nltk.pos_tag(nltk.word_tokenize(text))
        assert nouns == [word for word, tag in tags if tag in ("NN", "NNS", "NNP")]


def test_interrupted_tagging_keeps_its_finished_parts(nltk_data, table, tagged, monkeypatch):
    monkeypatch.setattr(noun_cache, "_PART", 4)
    name, tag = table(CAPTIONS), Tagger.__call__

    def interrupt(self, text):
        if text == CAPTIONS[5]:
            raise KeyboardInterrupt
        return tag(self, text)

    with monkeypatch.context() as patch:
        patch.setattr(Tagger, "__call__", interrupt)
        with pytest.raises(KeyboardInterrupt):
            catalog.build_loader(name, batch_size=2, multi_label=1)
    tagged.clear()
    catalog.build_loader(name, batch_size=2, multi_label=1)

    assert tagged == CAPTIONS[4:]


def test_the_index_is_built_once_for_each_vocabulary(table, epochs, monkeypatch):
    name = table(["a dog in the sun", "a dog", "the sun"])
    [first] = epochs(name, cross_image=True)
    [own] = epochs(name, cross_image=True, entities=["sun"])
    monkeypatch.setattr(
        entity_index, "_build_entity_index", lambda *_: pytest.fail("it was built again")
    )

    assert_same(epochs(name, cross_image=True), [first])
    assert (first["cross_image"][0].max(), own["cross_image"][0].max()) == (1, 2)


def test_a_pickled_mapper_outlives_the_cache(nltk_data, table, tmp_path, monkeypatch):
    monkeypatch.setenv("CATALOG_CACHE", str(tmp_path / "cache"))
    loader = catalog.build_loader(table(CAPTIONS), batch_size=2, **EVERYTHING)
    pickled, record = pickle.dumps(loader.mapper), loader.dataset[0]

    shutil.rmtree(tmp_path / "cache")

    assert_same(pickle.loads(pickled)(record, 1), loader.mapper(record, 1))


SCRIPT = """
import sys
import nltk
import catalog
from catalog.mappers.noun_prompts.mapper import NounPromptsMapper
from catalog.mappers.noun_prompts import nouns, partners

print("started")
shard, images, data = sys.argv[1:]
nltk.data.path.append(data)
nouns._TASK = partners._INDEXED_AT_ONCE = 2
nouns.process_count = partners.process_count = lambda *_: 2
nouns.Tagger.__call__ = partners.Vocabulary.find = None  # Only helpers can do the work.
source = {"format": "arrow", "files": [shard], "images": images}
catalog.register("mine", source=source, role="train")
mapper = NounPromptsMapper(train=True, multi_label=3, cross_image=True, size=8)
mapper.bind(catalog.get("mine"))
"""


@pytest.mark.slow
def test_processes_fill_the_cache_from_a_script_without_a_main_guard(
    nltk_data, table, epochs, tagged, tmp_path, monkeypatch
):
    name = table(CAPTIONS)
    expected = epochs(name, **EVERYTHING)
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setenv("CATALOG_CACHE", str(tmp_path / "cache"))

    result = run(tmp_path / "script.py", tmp_path / f"{name}_0.arrow", tmp_path, nltk_data)

    tagged.clear()
    monkeypatch.setattr(
        entity_index, "_build_entity_index", lambda *_: pytest.fail("it was built again")
    )
    assert (result.stdout, result.stderr) == ("started\n", "")
    assert_same(epochs(name, **EVERYTHING), expected)
    assert not tagged
