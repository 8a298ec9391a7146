"""Measures a YAML text as if its aliases were written out, before anything is built from it."""

from typing import NamedTuple, NoReturn

import yaml

from catalog.limits import NESTING, YAML_BYTES, YAML_VALUES


class _Size(NamedTuple):
    values: int
    characters: int
    levels: int


def require_modest(text: bytes) -> None:
    """Works on the stream of events, since libyaml's composer overflows the C stack on deep text.

    A merge (<<) copies no more than its aliases hold, so it needs no count of its own.
    """
    limits = YAML_VALUES, YAML_BYTES, NESTING
    most = [limit.value for limit in limits]
    values = characters = 0
    anchored: dict[str | None, _Size | None] = {}  # None until the anchored value has ended.
    opened: list[tuple[str | None, int, int]] = []  # Each anchor, and the two counts before it.
    inside = [0]  # For the text and each open collection: the levels of its deepest item.
    for event in yaml.parse(text, yaml.CSafeLoader):
        size = _Size(0, 0, 0)
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = size = _Size(1, len(event.value), 0)
        elif isinstance(event, yaml.AliasEvent):  # The composer reports one that is undefined.
            size = anchored.get(event.anchor, size) or refuse(
                f'"{event.anchor}" holds itself. Remove the alias', event
            )
        elif isinstance(event, yaml.CollectionStartEvent):
            anchored[event.anchor], size = None, _Size(1, 0, 0)
            opened.append((event.anchor, values, characters))
            inside.append(0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, earlier_values, earlier_characters = opened.pop()
            size = _Size(0, 0, inside.pop() + 1)
            anchored[anchor] = _Size(
                values - earlier_values, characters - earlier_characters, size.levels
            )
        values, characters = values + size.values, characters + size.characters
        inside[-1] = max(inside[-1], size.levels)
        totals = values, characters, len(opened) + size.levels
        for limit, total, allowed in zip(limits, totals, most, strict=True):
            if total > allowed:
                refuse(limit.refusal("with any aliases written out, the file has"), event)


def refuse(problem: str, place: yaml.Event | yaml.Node) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)  # type: ignore[arg-type]
