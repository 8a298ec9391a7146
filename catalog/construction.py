"""Builds a mapper or an evaluator from options, after checking them against its signature."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from catalog.errors import ConfigError, suggest

#: What the loaders that we replace call our options.
_UPSTREAM_NAMES = {
    "img_size": "size",
    "deit_aug": "recipe",
    "bert_name": "tokenizer",
    "max_seq_len": "max_length",
    "mask_type": "mask",
    "max_len": "max_length",
}


def construct(
    factory: Callable[..., Any],
    options: dict[str, Any],
    context: dict[str, Any],
    other_options: Iterable[str] = (),
) -> Any:
    """`factory(**options)`, with those of `context` that it names.

    `other_options` are valid elsewhere in the caller's call, and so worth suggesting.
    """
    named, takes_any = _parameters(factory)
    for key in options:
        if key not in named and not takes_any:
            known = {*named, *other_options} - {"metadata", "open_records"}
            hint = suggest(_UPSTREAM_NAMES.get(key, key), known)
            raise ConfigError(f'unknown option "{key}". {hint}')
    return factory(**{key: value for key, value in context.items() if key in named} | options)


def _parameters(factory: Callable[..., Any]) -> tuple[set[str], bool]:
    """The names that `factory` takes, and whether it takes any. Base classes get **options."""
    functions = [factory]
    if isinstance(factory, type):
        functions = [vars(c)["__init__"] for c in factory.__mro__[:-1] if "__init__" in vars(c)]
    named: set[str] = set()
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        named |= {p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            return named - {"self"}, False
    return named - {"self"}, bool(functions)
