import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import catalog
from catalog.text import ClipTokenizer
from tests.support.data import vectors


@pytest.fixture(scope="module")
def oracle():
    from open_clip.tokenizer import SimpleTokenizer

    return SimpleTokenizer()


def test_ids_match_the_vectors(shared):
    for case in vectors(shared, "clip_tokens")["cases"]:
        assert ClipTokenizer(case["max_seq_len"])(case["text"]).tolist() == case["expected"]


def test_real_captions_match_open_clip(shared, oracle):
    content = json.loads((shared / "data/coco/annotations/captions_val2017.json").read_text())
    texts = [annotation["caption"] for annotation in content["annotations"]]
    web = shared / "data/tables/Validation_GCC-1.1.0-Validation.tsv"
    texts += web.read_text(encoding="utf-8").splitlines()
    assert torch.equal(ClipTokenizer()(texts), oracle(texts))


@settings(max_examples=400)
@given(st.text() | st.text("aAsStTlL'&;#1 \t\n\x1c\x7f!.-"))
def test_any_text_matches_open_clip(oracle, text):
    assert torch.equal(ClipTokenizer()(text), oracle(text)[0])


def test_the_mask_covers_the_token_whose_id_is_zero():
    tokens = ClipTokenizer(8).tokenize(["wow!(", ""])
    assert tokens["input_ids"][0].tolist() == [49406, 2781, 0, 263, 49407, 0, 0, 0]
    assert tokens["attention_mask"].sum(dim=1).tolist() == [5, 2]


def test_a_caption_cannot_spell_the_end_token():
    assert ClipTokenizer()("<end_of_text> <|endoftext|> cat").tolist().count(49407) == 1


def test_long_text_raises_if_it_may_not_be_cut():
    assert ClipTokenizer(5, truncate=False)("a b c").shape == (5,)
    with pytest.raises(catalog.DataError, match="6 tokens"):
        ClipTokenizer(5, truncate=False)("a b c d")


def test_decoding_gives_the_words_back():
    tokenizer = ClipTokenizer()
    assert tokenizer.decode(tokenizer("Two dogs in a Café 🐶")) == "two dogs in a café 🐶"
