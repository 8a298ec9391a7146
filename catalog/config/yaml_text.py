"""Reads YAML as plain data. Refuses repeated keys, and files that are too large or deep."""

import re
from pathlib import Path
from typing import Any, NoReturn

import yaml

from catalog.core.errors import ConfigError
from catalog.core.limits import NESTING, YAML_BYTES, YAML_VALUES

_SUBJECT = "with any aliases written out, the file has"
_Size = tuple[int, int, int]  # Values, characters, and levels of nesting.
_TAG = "tag:yaml.org,2002:"


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_settings(path), str(path))


def parse_yaml(text: bytes, origin: str) -> Any:
    """Parse `text`. Raises ConfigError, naming `origin` and the line."""
    try:
        _check_limits(text)
        return yaml.load(text, _Loader)
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{origin}: {error.reason}. Save it with the encoding UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{origin}, line {line}: {error.problem}.{_hint(error)}") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:  # E.g. "!!float x".
        raise ConfigError(
            f"{origin}: a value does not fit its type or !! tag: {error!s:.200}. Put it in quotes."
        ) from None


def read_settings(path: Path) -> bytes:
    """A settings file's bytes. Stops at the size limit, in case `path` is a dataset by mistake."""
    try:
        with path.open("rb") as file:
            text = file.read(YAML_BYTES.value + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ConfigError(f"{path}: cannot read this file: {reason}.") from None
    if len(text) > YAML_BYTES.value:
        raise ConfigError(f"{path}: {YAML_BYTES.refusal('the file has')}.")
    return text


def _check_limits(text: bytes) -> None:
    """Refuse text that, with its aliases expanded, has too many values, characters or levels.

    This counts parser events, because building the nodes of deeply nested text overflows
    libyaml's C stack. A merge (<<) copies no more than its aliases hold, so it is covered too.
    """
    most_values = YAML_VALUES.value
    most_characters = YAML_BYTES.value
    most_levels = NESTING.value
    values = characters = 0
    anchored: dict[str | None, _Size | None] = {}  # Each anchor's size; None until its end.
    # For each open collection: its anchor, and `values` and `characters` at its start.
    opened: list[tuple[str | None, int, int]] = []
    deepest = [0]  # For the document and each open collection: the levels of its deepest item.
    for event in yaml.parse(text, yaml.CSafeLoader):
        size = (0, 0, 0)  # What this event adds to the totals.
        if isinstance(event, yaml.ScalarEvent):
            size = (1, len(event.value), 0)
            anchored[event.anchor] = size
        elif isinstance(event, yaml.AliasEvent):
            target = anchored.get(event.anchor, size)  # `_Loader` reports undefined aliases.
            if target is None:
                _refuse(f'"{event.anchor}" holds itself. Remove the alias', event)
            size = target
        elif isinstance(event, yaml.CollectionStartEvent):
            size = (1, 0, 0)
            anchored[event.anchor] = None
            opened.append((event.anchor, values, characters))
            deepest.append(0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, earlier_values, earlier_characters = opened.pop()
            levels = deepest.pop() + 1
            size = (0, 0, levels)
            anchored[anchor] = (values - earlier_values, characters - earlier_characters, levels)
        more_values, more_characters, levels = size
        values += more_values
        characters += more_characters
        if values > most_values:
            _refuse(YAML_VALUES.refusal(_SUBJECT), event)
        if characters > most_characters:
            _refuse(YAML_BYTES.refusal(_SUBJECT), event)
        if len(opened) + levels > most_levels:
            _refuse(NESTING.refusal(_SUBJECT), event)
        if levels > deepest[-1]:
            deepest[-1] = levels


class _Loader(yaml.CSafeLoader):
    """Reads every key as text, and numbers as in YAML 1.2, where 010 is ten and not eight."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        for key, _ in node.value:
            key.tag = _TAG + "str"
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        # Checked before merges (<<) are applied, since overriding a merged key is allowed.
        _refuse_repeats(node, ())
        return super().construct_document(node)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return str(self.construct_scalar(node))

    def construct_whole_number(self, node: yaml.ScalarNode) -> int | str:
        # YAML 1.1 also reads 1:30 and 0x1f as integers, but users more likely mean text.
        text = self.construct_text(node)
        return int(text) if re.fullmatch(r"[-+]?\d+(_\d+)*", text) else text


_Loader.add_constructor(_TAG + "int", _Loader.construct_whole_number)
_Loader.add_constructor(_TAG + "timestamp", _Loader.construct_text)
_Loader.add_implicit_resolver(_TAG + "int", re.compile(r"\d+$"), list("0123456789"))
_Loader.add_implicit_resolver(
    _TAG + "float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def _hint(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    if "nesting depth" in problem:  # libyaml reads ahead, and may reach its own limit first.
        return f" {NESTING.refusal('The file has')}."
    if "cannot start any token" in problem or "tab character" in problem:
        return " Indent with spaces, not tabs, and quote text that starts with a symbol."
    if "escape" in problem or "hexdecimal" in problem:
        return " Write paths with forward slashes, or in single quotes."
    if (
        "flow" in (error.context or "")
        or "undefined alias" in problem
        or "mapping values" in problem
    ):
        return " Close every bracket, and quote text that holds { } [ ] , : or *."
    return ""


def _refuse_repeats(node: yaml.Node, parents: tuple[str, ...]) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeats(item, parents)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                _refuse("a key must be text. Quote text that holds { } [ ]", key)
            if key.value in lines:
                where = ".".join((*parents, key.value))
                _refuse(
                    f'"{where}" is repeated from line {lines[key.value]}. Remove or rename one', key
                )
            lines[key.value] = key.start_mark.line + 1
            _refuse_repeats(value, (*parents, key.value))


def _refuse(problem: str, place: yaml.Event | yaml.Node) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)  # type: ignore[arg-type]
