import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog import ConfigError
from catalog.mappers.noun_prompts.entities import load_vocabulary
from tests.support.data import vectors

DEFAULT = load_vocabulary()
VOC = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
)


@pytest.fixture
def upstream(shared):
    return load_vocabulary(shared / "vectors" / "entities.json")


def test_masking_equals_upstreams(shared, upstream):
    for case in vectors(shared, "masked_entities")["cases"]:
        found, expected = upstream.find(case["caption"]), case["expected"]

        assert found.masked("[MASK]") == expected["question"]
        assert found.distinct() == expected["entities"]
        assert found.answer(case["answer_template"]) == expected["answer"]
        assert found.named() == expected["clip_raw_question"]


def test_every_upstream_entity_and_synonym_matches(shared, upstream):
    content = vectors(shared, "entities")

    for word in content["entities"] + content["filter_words"]:
        assert upstream.find(f"a {word}.").entities == [content["synonyms"].get(word, word)]


def test_the_default_has_80_entities_and_knows_the_classes_of_pascal_voc():
    assert len(set(DEFAULT.spellings.values())) == 80
    assert len(DEFAULT.find(VOC).distinct()) == 20


@pytest.mark.parametrize(
    ("singular", "plural"),
    [
        ("bus", "buses"),
        ("bench", "benches"),
        ("toothbrush", "toothbrushes"),
        ("lady", "Ladies"),
        ("toy", "toys"),
        ("knife", "knives"),
        ("giraffe", "giraffes"),
        ("roof", "roofs"),
        ("tomato", "tomatoes"),
        ("piano", "pianos"),
        ("fireman", "firemen"),
        ("T-shirt", "t-SHIRTS"),
        ("café", "CAFÉS"),
        ("hot dog", "hot  dogs"),
    ],
)
def test_regular_plurals_match_by_rule(singular, plural):
    assert load_vocabulary([singular]).find(f"two {plural}!").named() == f"two {singular}!"


def test_words_that_only_resemble_an_entity_are_left_alone():
    assert DEFAULT.find("she cares for a cat-like carpet under blue skies").entities == []


def test_a_word_as_written_wins_over_a_plural():
    assert load_vocabulary(["glasses", "glass"]).find("glasses").entities == ["glasses"]


def test_the_longest_name_wins_but_never_across_punctuation():
    found = DEFAULT.find("a hot dog, a teddy bear; it is hot. Dog and teddy")

    assert found.entities == ["hot dog", "teddy bear", "dog", "teddy bear"]
    assert found.masked("_") == "a _, a _; it is hot. _ and _"


@given(st.lists(st.sampled_from(["dog", "hot", "hot dog", "is", "s"])), st.data())
def test_text_outside_mentions_is_untouched(words, data):
    gaps = st.sampled_from([" ", ", ", "'", "-", "\n(", "7", " — "])
    text = "".join(word + data.draw(gaps) for word in words).replace("hot dog", "hot-dog")

    assert load_vocabulary(["dog", "hot-dog"]).find(text).named() == text


@pytest.mark.parametrize("name", ["own.json", "own.yaml"])
def test_a_vocabulary_may_be_a_file(tmp_path, name):
    (tmp_path / name).write_text(json.dumps({"entities": ["foot"], "synonyms": {"feet": "foot"}}))

    assert load_vocabulary(tmp_path / name).find("two feet").entities == ["foot"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ([], "empty"),
        ([7], "Give a list of names"),
        (["r2d2"], "could never match"),
        ({"entities": ["dog"], "synonym": {}}, "unknown field `synonym`"),
        ({"entities": ["dog"], "synonyms": {"pup": "dogg"}}, 'Did you mean "dog"'),
        ({"entities": ["dog", "cat"], "synonyms": {"Dog": "cat"}}, 'both "dog" and "cat"'),
        ("absent.json", "absent.json: cannot read"),
        ("absent.yaml", "absent.yaml: cannot read"),
    ],
)
def test_a_wrong_vocabulary_is_explained(choice, message):
    with pytest.raises(ConfigError, match=message):
        load_vocabulary(choice)
