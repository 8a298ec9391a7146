import pickle
from itertools import takewhile
from operator import eq

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken
from transformers import ByT5Tokenizer

import catalog
from catalog.text.instructions import InstructionPrompts, InstructionTokenizer
from tests.support.tasks import small_tokenizer

TEXTS = st.lists(st.sampled_from(["red", "re", "d", " ", "\n", "?", "é", "no"])).map("".join)


def build(
    tokenizer, template="{image}{question} A: ", max_length=512, add_eos=True, token="<image>"
):
    prompts = InstructionPrompts(template, None, token, None)
    return prompts, InstructionTokenizer(tokenizer, prompts, max_length, add_eos=add_eos)


def row_of(tokenizer, answer, **options):
    prompts, text = build(tokenizer, **options)
    [row] = text.for_training([prompts.write("Why?")], [answer])
    return row


def with_token(tokenizer, **traits):
    tokenizer.add_tokens([AddedToken("<img>", **traits)])
    return tokenizer


@pytest.mark.parametrize("template", [None, "red {image} {question} A: ", "{question} {image}re"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: with_token(small_tokenizer(), normalized=False),
        lambda: with_token(small_tokenizer("<s> $A"), normalized=False, lstrip=True, rstrip=True),
        lambda: with_token(small_tokenizer("<s> $A </s>", spaces="llama"), normalized=False),
        lambda: with_token(small_tokenizer(spaces="llama"), normalized=True),
        lambda: with_token(ByT5Tokenizer()),
    ],
)
def test_rows_are_the_tokenizers_own_with_the_common_prefix_hidden(make, template):
    tokenizer = make()
    prompts, text = build(tokenizer, template, token="<img>")
    text, end = pickle.loads(pickle.dumps(text)), tokenizer.eos_token_id

    def unclosed(string):
        return [id_ for id_ in tokenizer.encode(string) if id_ != end]

    @given(TEXTS, TEXTS)
    def check(question, answer):
        prompt = prompts.write(question)
        [row], [bare] = text.for_training([prompt], [answer]), text.for_generation([prompt])
        assert (row.ids, row.error) == ([*unclosed(prompt + answer), end], None)
        assert (bare.ids, bare.error) == (unclosed(prompt), None)
        assert row.answer_start == len([*takewhile(bool, map(eq, row.ids, bare.ids))])

    check()


def test_an_answer_that_merges_with_the_prompts_last_space_is_supervised():
    tokenizer = small_tokenizer()
    row = row_of(tokenizer, "red")
    assert tokenizer.convert_ids_to_tokens(row.ids[row.answer_start :]) == ["Ġred", "</s>"]


@pytest.mark.parametrize("frame", [None, "$A </s>"])
@pytest.mark.parametrize("answer", ["red", "red</s>"])
def test_the_end_token_comes_once(frame, answer):
    tokenizer = small_tokenizer(frame)
    row = row_of(tokenizer, answer)
    assert tokenizer.decode(row.ids[row.answer_start :]) == " red</s>"


@pytest.mark.parametrize("frame", [None, "<s> $A </s>"])
def test_a_cut_answer_is_valid_without_an_end_token_until_nothing_is_left(frame):
    tokenizer = small_tokenizer(frame)
    whole = row_of(tokenizer, "red blue no")
    for kept in (1, 2, 3):
        row = row_of(tokenizer, "red blue no", max_length=whole.answer_start + kept)
        assert tokenizer.decode(row.ids[row.answer_start :]).split() == ["red", "blue", "no"][:kept]
        assert row.error is None
    assert "no room" in row_of(tokenizer, "red", max_length=whole.answer_start).error


def test_an_empty_answer_teaches_the_end_token_or_is_a_fault():
    assert row_of(small_tokenizer(), "").error is None
    assert "no token to learn" in row_of(small_tokenizer(), "", add_eos=False).error


def test_a_template_without_an_image_needs_no_image_token():
    tokenizer = ByT5Tokenizer()
    assert tokenizer.decode(row_of(tokenizer, "no", template="{question}").ids) == "Why?no</s>"


def test_an_unknown_image_token_does_not_pass_as_one_token():
    with pytest.raises(catalog.ConfigError, match="no single token"):
        build(small_tokenizer(spaces="llama", add_prefix_space=False), token="☃")


def test_missing_special_tokens_are_explained():
    with pytest.raises(catalog.ConfigError, match="nothing to pad with"):
        build(small_tokenizer(eos_token=None))
    with pytest.raises(catalog.ConfigError, match="no end token"):
        build(small_tokenizer(eos_token=None, pad_token="<s>"))


def prompts(template=None, options_template=None, marker=None):
    return InstructionPrompts(template, options_template, "<image>", marker)


def test_neither_templates_nor_data_are_evaluated():
    template = '{image} {question} {question.__class__} {"json": {}} {0!r}'
    written = prompts(template).write("{image} {options} \\1")
    assert written == '<image> {image} {options} \\1 {question.__class__} {"json": {}} {0!r}'


def test_a_custom_template_lists_options_only_with_an_options_template():
    assert prompts("{image}{question}:").write("Q", ["a", "b"]) == "<image>Q:"
    both = prompts("{image}{question}:", "{image}{question} ({options}):")
    assert (both.write("Q"), both.write("Q", ["a", "b"])) == ("<image>Q:", "<image>Q (a, b):")


def test_the_reply_follows_the_templates_last_line():
    text = "Question: Why?\nBe brief.\nShort answer: because \n"
    template = "Question: {question}\nBe brief.\nShort answer: "
    assert prompts(template).reply(text) == "because"
    assert prompts(template, marker="brief.").reply(text) == "Short answer: because"
    assert prompts("{question}").reply(text) == text.strip()


@pytest.mark.parametrize(
    ("templates", "message"),
    [
        (["{image} {qestion}"], 'Did you mean "question"'),
        (["{image}"], "has no {question}"),
        (["{image}{image}{question}"], "twice"),
        (["{question}{options}"], "Use `options_template`"),
        ([None, "{image}{question}"], "has no {options}"),
        ([None, "{question}{options}"], "only one template has {image}"),
        ([["{question}"]], "must be text"),
    ],
)
def test_a_faulty_template_is_explained(templates, message):
    with pytest.raises(catalog.ConfigError, match=message):
        prompts(*templates)
