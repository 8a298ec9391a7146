"""Whatever options and fields hold, a mapper works or raises one of our errors."""

import inspect
from contextlib import suppress

import nltk
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import catalog
from catalog.config.plugins import MAPPERS
from catalog.mappers.noun_prompts.entities import load_vocabulary
from catalog.mappers.noun_prompts.nouns import Tagger, noun_phrases
from tests.support.data import photo
from tests.support.odd import TEXTS, VALUES
from tests.support.tasks import register_rows, small_tokenizer

KINDS = ["image_text", "instruction", "noun_prompts", "video_text"]
FIELDS = ["captions", "question", "answers", "label", "start", "end", "caption_indexes"]


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    photo(0).save(folder / "a.png")
    np.save(folder / "a.npy", np.eye(3))
    files = {"file_name": str(folder / "a.png"), "feature_file": str(folder / "a.npy")}
    return files | {"captions": ["a dog"], "question": "What?", "answers": ["red", "blue"]}


@pytest.fixture(scope="module", params=KINDS)
def options(request):
    tokenizer = small_tokenizer(cls_token="<s>", sep_token="</s>", pad_token="<unk>")
    own = {
        "image_text": {"size": 8},
        "instruction": {"size": 8, "tokenizer": tokenizer},
        "noun_prompts": {"size": 8, "recipe": "stretch", "entities": ["dog"]},
        "video_text": {"max_video_len": 2, "max_length": 9, "tokenizer": tokenizer},
    }
    return {"type": request.param} | own[request.param]


@pytest.fixture(scope="module")
def mapper(options):
    return catalog.build_mapper("demo_train", **options)


@given(st.data(), VALUES)
def test_an_option_of_any_type(options, record, data, value):
    names = inspect.signature(MAPPERS.get(options["type"], "")).parameters
    name = data.draw(st.sampled_from(sorted(set(names) - {"image_options", "train"})))
    with suppress(catalog.CatalogError):
        assert "image_key" in catalog.build_mapper("demo_train", **options | {name: value})(record)


@given(st.sampled_from(FIELDS), VALUES | TEXTS | st.lists(TEXTS, max_size=2))
@example("captions", [[2**63]])
@example("captions", ["\ud800"])
@example("question", "\ud800")
@example("label", 2**63)
def test_a_field_of_any_type(mapper, record, field, value):
    with suppress(catalog.DataError):
        assert "image_key" in mapper(record | {field: value})


@pytest.mark.parametrize("options", ["image_text", "noun_prompts", "video_text"], indirect=True)
def test_a_bare_string_is_not_taken_for_a_list_of_captions(options, record):
    with pytest.raises(catalog.DataError, match="needs a list of strings"):
        catalog.build_mapper("demo_train", **options)(record | {"captions": "a dog"})


@pytest.mark.parametrize("flag", ["add_eos", "ignore_instruction", "add_image_token"])
def test_the_word_false_is_not_taken_for_true(flag):
    with pytest.raises(catalog.ConfigError, match=f"{flag} must be true or false"):
        catalog.build_mapper("demo_vqa_train", tokenizer=small_tokenizer(), **{flag: "false"})


def test_partners_listed_in_any_way(record, tmp_path):
    row = {"image": record["file_name"], "caption": "a", "pairindex": [0], "pairentity": ["dog"]}
    name = register_rows(tmp_path, [row, row], images=tmp_path, role="train")
    options = {"recipe": "stretch", "size": 8, "cross_image": True}
    mapper, own = catalog.build_mapper(name, type="noun_prompts", **options), catalog.get(name)[1]

    @given(st.sampled_from(["pairindex", "pairentity", "entity"]), VALUES)
    @example("pairindex", "\ud800")
    def check(field, value):
        with suppress(catalog.BadRecordError):
            assert mapper(own | {field: value})["cross_caption"].shape == (77,)

    check()


def test_any_text_is_tagged_and_masked_without_loss(shared, monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [str(shared / "data/nltk_data")])
    tagger, vocabulary = Tagger(), load_vocabulary(["dog"])

    @given(TEXTS)
    def check(text):
        assert vocabulary.find(text).named() == text
        assert all(noun_phrases(tagger(text)).texts)

    check()
    words = ["dog", "elephant"] * 1000 + ["x" * 10_000, "x"]
    assert [word for word, _ in tagger(" ".join(words))] == words


@pytest.mark.parametrize(
    ("file", "content"),
    [("config.json", '{"model_type": "bert"}'), ("tokenizer.json", "{}"), ("config.json", "[]")],
)
def test_a_folder_without_a_vocabulary_is_no_tokenizer(tmp_path, file, content):
    (tmp_path / file).write_text(content)
    with pytest.raises(catalog.ConfigError, match="cannot load the tokenizer"):
        catalog.build_mapper("demo_train", tokenizer=tmp_path)


def test_a_vocabulary_of_endless_brackets_is_our_error(tmp_path):
    (tmp_path / "words.json").write_text("[" * 10**5)
    with pytest.raises(catalog.ConfigError, match=r"words\.json"):
        load_vocabulary(tmp_path / "words.json")
