"""Measures a YAML text as if its aliases were written out, before anything is built from it."""

from typing import NoReturn

import yaml

from catalog.limits import NESTING, YAML_BYTES, YAML_VALUES

_SUBJECT = "with any aliases written out, the file has"
_Size = tuple[int, int, int]  # Values, characters, and levels of nesting.


def require_modest(text: bytes) -> None:
    """Works on the stream of events, since libyaml's composer overflows the C stack on deep text.

    A merge (<<) copies no more than its aliases hold, so it needs no count of its own.
    """
    most_values, most_characters, most_levels = YAML_VALUES.value, YAML_BYTES.value, NESTING.value
    values = characters = 0
    anchored: dict[str | None, _Size | None] = {}  # None until the anchored value has ended.
    opened: list[tuple[str | None, int, int]] = []  # Each anchor, and the two counts before it.
    inside = [0]  # For the text and each open collection: the levels of its deepest item.
    for event in yaml.parse(text, yaml.CSafeLoader):
        size = 0, 0, 0
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = size = 1, len(event.value), 0
        elif isinstance(event, yaml.AliasEvent):  # The composer reports one that is undefined.
            size = anchored.get(event.anchor, size) or refuse(
                f'"{event.anchor}" holds itself. Remove the alias', event
            )
        elif isinstance(event, yaml.CollectionStartEvent):
            anchored[event.anchor], size = None, (1, 0, 0)
            opened.append((event.anchor, values, characters))
            inside.append(0)
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, earlier_values, earlier_characters), levels = opened.pop(), inside.pop() + 1
            anchored[anchor] = values - earlier_values, characters - earlier_characters, levels
            size = 0, 0, levels
        more_values, more_characters, levels = size
        if (values := values + more_values) > most_values:
            refuse(YAML_VALUES.refusal(_SUBJECT), event)
        if (characters := characters + more_characters) > most_characters:
            refuse(YAML_BYTES.refusal(_SUBJECT), event)
        if len(opened) + levels > most_levels:
            refuse(NESTING.refusal(_SUBJECT), event)
        if levels > inside[-1]:
            inside[-1] = levels


def refuse(problem: str, place: yaml.Event | yaml.Node) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)  # type: ignore[arg-type]
