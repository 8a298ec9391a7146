import pytest

import catalog
from catalog.text.instructions import InstructionPrompts


def prompts(template=None, options_template=None, marker=None):
    return InstructionPrompts(template, options_template, "<image>", marker)


def test_neither_templates_nor_data_are_evaluated():
    template = '{image} {question} {question.__class__} {"json": {}} {0!r}'
    written = prompts(template).write("{image} {options} \\1")
    assert written == '<image> {image} {options} \\1 {question.__class__} {"json": {}} {0!r}'


def test_a_template_of_ones_own_offers_options_only_through_its_twin():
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
