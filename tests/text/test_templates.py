import pytest
import torch

from catalog import ConfigError
from catalog.text import ClipTokenizer
from catalog.text.templates import class_prompts, class_tokens, fill, template_set
from tests.support.data import vectors


def test_named_sets_equal_upstreams(shared):
    expected = vectors(shared, "prompt_templates")

    assert {name: list(template_set(name)) for name in expected} == expected


def test_own_templates_may_be_a_list_or_one_string():
    assert template_set(["a {}", "{} here"]) == ("a {}", "{} here")
    assert template_set("a {}") == ("a {}",)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("ful", 'Did you mean "full"'),
        ([], "name of a set"),
        (None, "name of a set"),
        (["no slot"], "exactly one"),
        (["{} and {}"], "exactly one"),
        ([{}], "put it in quotes"),
    ],
)
def test_wrong_templates_are_explained(choice, message):
    with pytest.raises(ConfigError, match=message):
        template_set(choice)


def test_other_braces_stay_text():
    assert fill("{0.__class__} { {}", "a {} b") == "{0.__class__} { a {} b"


def test_repeated_class_names_stay_separate_classes():
    names = ["missile", "dog", "missile"]

    tokens = class_tokens(names)

    assert class_prompts(names, "simple") == [[f"a photo of a {name}."] for name in names]
    assert tokens.shape == (3, 7, 77)
    assert torch.equal(tokens[1, 4], ClipTokenizer()("a dog in a video game."))
    assert torch.equal(tokens[0], tokens[2])


def test_one_string_is_not_taken_for_classes_of_one_letter():
    with pytest.raises(ConfigError, match="list of strings"):
        class_prompts("dog")
