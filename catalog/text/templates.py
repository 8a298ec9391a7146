"""Prompt templates: sentences with one `{}`, into which a noun or a class name goes."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from catalog.core.errors import ConfigError
from catalog.core.validation import require_choice
from catalog.storage.imported import cached_import
from catalog.text.tokenizers import build_tokenizer
from catalog.text.validation import validate_text

SLOT = "{}"
_OWN_SETS = {"simple": (f"a photo of a {SLOT}.",), "identity": (SLOT,)}


def template_set(choice: str | Sequence[str]) -> tuple[str, ...]:
    """The set named `full`, `subset`, `simple` or `identity`, or else the given templates."""
    if isinstance(choice, str) and SLOT not in choice:
        name = require_choice("template set", choice, ("full", "subset", *_OWN_SETS))
        return _OWN_SETS.get(name) or tuple(_clip_sets()[name])
    templates = (choice,) if isinstance(choice, str) else choice
    if not isinstance(templates, Sequence) or not templates:
        raise ConfigError(
            f'templates must be the name of a set, or a list such as ["a photo of a {SLOT}."]; '
            f"not {choice!r:.80}."
        )
    for template in templates:
        if not isinstance(template, str) or template.count(SLOT) != 1:
            raise ConfigError(
                f"the template {template!r:.80} must be text with exactly one {SLOT}, "
                f'such as "a photo of a {SLOT}.". In YAML, put it in quotes.'
            )
    reason = validate_text(templates, "template")
    if reason:
        raise ConfigError(f"{reason}.")
    return tuple(templates)


def fill(template: str, text: str) -> str:
    # `str.format` would let a template read attributes, and would fail on other braces.
    return template.replace(SLOT, text, 1)


def class_prompts(
    class_names: Sequence[str], templates: str | Sequence[str] = "subset"
) -> list[list[str]]:
    """For each class, its name in every template. Duplicate names are not merged."""
    if isinstance(class_names, str) or not all(isinstance(name, str) for name in class_names):
        raise ConfigError(f"class names must be a list of strings, not {class_names!r:.80}.")
    chosen = template_set(templates)
    return [[fill(template, name) for template in chosen] for name in class_names]


def class_tokens(
    class_names: Sequence[str],
    templates: str | Sequence[str] = "subset",
    *,
    tokenizer: Any = "clip",
    max_length: int | None = None,
) -> Tensor:
    """The ids of `class_prompts`: int64 `[classes, templates, max_length]`."""
    texts = [text for prompts in class_prompts(class_names, templates) for text in prompts]
    ids = build_tokenizer(tokenizer, max_length).tokenize(texts)["input_ids"]
    return ids.reshape(len(class_names), len(template_set(templates)), ids.shape[1])


@cached_import("open_clip_torch")
def _clip_sets() -> dict[str, list[str]]:
    """CLIP's 80 ImageNet templates, and its subset of seven."""
    from open_clip import OPENAI_IMAGENET_TEMPLATES, SIMPLE_IMAGENET_TEMPLATES

    subset = [template(SLOT) for template in SIMPLE_IMAGENET_TEMPLATES]
    return {
        "full": [template(SLOT) for template in OPENAI_IMAGENET_TEMPLATES],
        # OVSegmentor changes "the" to "a" in one template, and its published scores depend on that.
        "subset": [text.replace("bad photo of the", "bad photo of a") for text in subset],
    }
