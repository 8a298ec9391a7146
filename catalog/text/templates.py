"""Prompt templates: sentences with one `{}`, into which a noun or a class name goes."""

import runpy
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from typing import Any

from torch import Tensor

from catalog.core.errors import ConfigError
from catalog.core.validation import require_choice
from catalog.text.tokenizers import build_tokenizer
from catalog.text.validation import validate_text

SLOT = "{}"


def template_set(choice: str | Sequence[str]) -> tuple[str, ...]:
    """The set named `full`, `subset`, `simple` or `identity`, or else the given templates."""
    if isinstance(choice, str) and SLOT not in choice:
        return _named_sets()[require_choice("template set", choice, _named_sets())]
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
    if fault := validate_text(templates, "template"):
        raise ConfigError(f"{fault}.")
    return tuple(templates)


def fill(template: str, text: str) -> str:
    # Not str.format, with which a template could reach into objects, or trip over other braces.
    return template.replace(SLOT, text, 1)


def class_prompts(
    class_names: Sequence[str], templates: str | Sequence[str] = "subset"
) -> list[list[str]]:
    """Each class in each template. Repeated names stay separate classes, in order."""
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


@cache
def _named_sets() -> dict[str, tuple[str, ...]]:
    # This one module is run by itself, since importing open_clip takes seconds.
    path = distribution("open_clip_torch").locate_file("open_clip/zero_shot_metadata.py")
    module = runpy.run_path(str(path))
    full = [template(SLOT) for template in module["OPENAI_IMAGENET_TEMPLATES"]]
    subset = [template(SLOT) for template in module["SIMPLE_IMAGENET_TEMPLATES"]]
    return {
        "full": tuple(full),
        # OVSegmentor's seven differ from CLIP's in one article, and its scores rest on them.
        "subset": tuple(text.replace("bad photo of the", "bad photo of a") for text in subset),
        "simple": (f"a photo of a {SLOT}.",),
        "identity": (SLOT,),
    }
