from collections import Counter

import nltk
import pytest
import torch

import catalog
from catalog.text import ClipTokenizer
from catalog.text.templates import template_set
from tests.support.data import vectors

CLIP = ClipTokenizer()
RIDER = "A man riding a horse on the beach."


@pytest.mark.parametrize("word_type", ["noun", "noun_phrase"])
def test_nouns_equal_upstreams(shared, nltk_data, table, epochs, word_type):
    cases = [c for c in vectors(shared, "nouns")["cases"] if c["word_type"] == word_type]

    [batch] = epochs(table([case["text"] for case in cases]), word_type=word_type)

    for case, nouns, positions in zip(cases, batch["nouns"], batch["noun_positions"], strict=True):
        assert nouns == case["expected"].get("nouns", case["expected"].get("phrases"))
        assert positions == case["expected"].get("positions", positions)
        assert [case["words"][n] for n in positions] == [noun.split()[0] for noun in nouns]


def test_the_caption_comes_first_and_fills_any_shortfall(nltk_data, table, epochs):
    [batch] = epochs(table(["a dog", "", RIDER]), multi_label=2, templates=["<{}>"])

    assert batch["prompts"][:2] == [["a dog", "<dog>", "a dog"], ["", "", ""]]
    assert batch["caption"].shape == (3, 3, 77)
    assert torch.equal(batch["caption"], torch.stack([*map(CLIP, batch["prompts"])]))


def test_nouns_are_drawn_evenly_and_without_replacement(nltk_data, table, epochs):
    name = table([RIDER] * 60, images=[0] * 60)

    batches = epochs(name, 10, multi_label=2, templates="identity")

    drawn = Counter(tuple(row[1:]) for batch in batches for row in batch["prompts"])
    nouns = ["man", "horse", "beach"]
    assert drawn.keys() == {(one, other) for one in nouns for other in nouns if one != other}
    assert min(drawn.values()) > 65  # 100 are expected, give or take 9.


def test_prompts_and_answers_draw_from_all_80_templates(nltk_data, table, epochs):
    batches = epochs(table(["a dog"] * 100, images=[0] * 100), 10, multi_label=1)

    full = template_set("full")
    assert {row[1] for b in batches for row in b["prompts"]} == {t.format("dog") for t in full}
    assert {a for b in batches for a in b["raw_answer"]} == {t.split("{")[0] + "dog" for t in full}


@pytest.mark.parametrize("as_strings", [True, False])
def test_questions_equal_upstreams(shared, nltk_data, table, epochs, as_strings):
    cases = vectors(shared, "masked_entities")["cases"]
    name, entities = table([c["caption"] for c in cases]), shared / "vectors" / "entities.json"

    [batch] = epochs(name, entities=entities, use_distilbert=as_strings, multi_label=2)

    prefixes = [template.split("{")[0] for template in template_set("full")]
    for slot, expected in enumerate(case["expected"] for case in cases):
        named = " and ".join(expected["entities"])
        assert batch["raw_answer"][slot] in [prefix + named for prefix in prefixes]
        if as_strings:
            assert batch["raw_question"][slot] == expected["question"]
            assert batch["question"] is batch["answer"] is None
        else:
            ids = expected["clip_question_ids"]
            assert batch["raw_question"][slot] == expected["clip_raw_question"]
            assert batch["question"][slot].tolist() == ids + [0] * (77 - len(ids))
            assert torch.equal(batch["answer"][slot], CLIP(batch["raw_answer"][slot]))


def test_a_mention_is_one_mask_id_whatever_touches_it(table, epochs):
    [batch] = epochs(table(["'dog'", "hot dogs"]), use_distilbert=False, max_length=5)

    quote = CLIP.encode("'")[0]
    assert batch["question"].tolist() == [
        [49406, quote, 332, quote, 49407],
        [49406, 332, 49407, 0, 0],
    ]


def test_masks_come_from_lengths(table, epochs):
    [batch] = epochs(table(["!?!¡"]))

    length = batch["caption"][0].tolist().index(49407) + 1
    assert batch["caption_mask"][0].tolist() == [1] * length + [0] * (77 - length)


def test_a_training_batch_has_none_for_what_the_options_leave_out(table, epochs):
    name = table(["None", "007"], label=[4, None])

    [batch] = epochs(name, use_entity=False)
    sample = catalog.build_mapper(name, use_entity=False)(catalog.get(name)[0])

    absent = {key for key, value in batch.items() if value is None}
    assert absent >= {"question", "answer", "raw_question", "raw_answer", "nouns"}
    assert absent >= {"cross_image", "cross_caption", "cross_entity"}
    assert not absent & sample.keys()
    assert batch["raw_caption"] == ["None", "007"]
    assert batch["caption"].shape == (2, 77)
    assert batch["target"].tolist() == [4, -1]


def test_evaluation_only_tokenises_the_first_caption(table, epochs):
    name = table([["a dog", "a cat"], ["a bus"]], per="image")

    [batch] = epochs(name, train=False, multi_label=3, cross_image=True)

    assert torch.equal(batch["caption"], CLIP(["a dog", "a bus"]))
    assert batch["target"].tolist() == [-1, -1]
    assert not batch.keys() & {"question", "raw_question", "cross_image", "nouns", "prompts"}


def test_training_draws_one_of_an_images_captions(table, epochs):
    batches = epochs(table([["a dog", "a cat"]], per="image"), 12)

    assert {batch["raw_caption"][0] for batch in batches} == {"a dog", "a cat"}


def test_chinese_is_kept_unless_it_is_filtered(table, epochs):
    assert epochs(table(["a dog", "一只狗"]))[0]["raw_caption"] == ["a dog", "一只狗"]


@pytest.mark.parametrize(
    ("caption", "options", "reason"),
    [
        ("a dog 狗", {"reject_scripts": ["Cyrillic", "Han"]}, "Han characters"),
        ("a dog " * 40, {"truncate": False}, "takes 82 tokens"),
        ("a dog " * 40, {"truncate": False, "multi_label": 2}, "takes 82 tokens"),
    ],
    ids=["script", "length", "length with prompts"],
)
def test_an_unusable_caption_is_a_bad_record(nltk_data, table, epochs, caption, options, reason):
    name = table(["a cat", caption, "a bus"])

    with pytest.raises(catalog.BadRecordError, match=f"record 1 .*{reason}"):
        epochs(name, **options)
    with pytest.raises(catalog.BadRecordError, match="never substitutes"):
        epochs(name, train=False, max_bad=1, **options)
    [batch] = epochs(name, max_bad=1, **options)
    assert set(batch["raw_caption"]) == {"a cat", "a bus"}


def test_a_label_must_be_a_whole_number(table, epochs):
    with pytest.raises(catalog.BadRecordError, match=r"record 0 .*label is 'dog'"):
        epochs(table(["a dog"], label=["dog"]))


def test_a_record_without_captions_is_explained(table):
    name = table(["a dog"])

    with pytest.raises(catalog.DataError, match='list of strings as "captions"'):
        catalog.build_mapper(name)(catalog.get(name)[0] | {"captions": "a dog"})


def test_missing_nltk_data_is_one_error_at_construction(table, tmp_path):
    nltk.data.path.append(str(tmp_path))

    with pytest.raises(catalog.MissingDataError, match=r"python -m nltk\.downloader punkt_tab"):
        catalog.build_mapper(table(["a dog"]), multi_label=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"multi_label": True}, "whole number"),
        ({"word_type": "nouns"}, 'Did you mean "noun"'),
        ({"templates": ["no slot"]}, "exactly one"),
        ({"cross_image": "no"}, "true or false"),
        ({"reject_scripts": "Chinese"}, "not a Unicode script"),
        ({"mask_type": "class"}, 'unknown option "mask_type"'),
        ({"deit_aug": False}, 'Did you mean "recipe"'),
    ],
)
def test_wrong_options_are_explained(table, options, message):
    with pytest.raises(catalog.ConfigError, match=message):
        catalog.build_mapper(table(["a dog"]), **options)


@pytest.fixture
def bert(tmp_path):
    from transformers import BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dog"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    return BertTokenizer.from_pretrained(tmp_path)


def test_another_tokenizer_serves_for_all_but_clips_own_options(nltk_data, table, epochs, bert):
    name = table(["a dog"])

    [batch] = epochs(name, tokenizer=bert, max_length=4, multi_label=1, templates="identity")

    assert batch["caption"].tolist() == [[[2, 5, 6, 3], [2, 6, 3, 0]]]
    for option in ("use_distilbert", "truncate"):
        with pytest.raises(catalog.ConfigError, match=f"{option}=False"):
            catalog.build_mapper(name, tokenizer=bert, **{option: False})
