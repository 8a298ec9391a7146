import re

from hypothesis import given
from hypothesis import strategies as st

from catalog.mappers.noun_prompts.nouns import noun_phrases, single_nouns
from tests.support.data import vectors

WORDS = st.tuples(
    st.sampled_from("abc"), st.sampled_from(["NN", "NNS", "NNP", "NNPS", "JJ", "JJR", "IN"])
)


def test_selection_from_given_tags_equals_upstreams(shared):
    for case in vectors(shared, "nouns")["cases"]:
        tagged, expected = list(zip(case["words"], case["tags"], strict=True)), case["expected"]
        if case["word_type"] == "noun":
            assert single_nouns(tagged) == (expected["nouns"], expected["positions"])
        else:
            assert noun_phrases(tagged).texts == expected["phrases"]


def test_a_plural_name_counts_in_a_phrase_but_not_as_a_noun():
    tagged = [("the", "DT"), ("Alps", "NNPS")]

    assert single_nouns(tagged) == ([], [])
    assert noun_phrases(tagged) == (["Alps"], [1])


@given(st.lists(WORDS, max_size=12))
def test_phrases_are_what_a_regular_expression_over_the_tags_finds(tagged):
    letters = "".join("n" if t[:2] == "NN" else "j" if t == "JJ" else "-" for _, t in tagged)
    first = {}
    for match in re.finditer("[nj]*n", letters):
        words = [word for word, _ in tagged[match.start() : match.end()]]
        first.setdefault(" ".join(words), match.start())

    assert noun_phrases(tagged) == (list(first), list(first.values()))
