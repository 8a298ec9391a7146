"""Reads YAML as plain data, without PyYAML's silent surprises."""

import re
from pathlib import Path
from typing import Any, NoReturn

import yaml

from catalog.errors import ConfigError

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    """Keys are text and appear once; numbers read as in YAML 1.2, where 010 is ten."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        for key, _ in node.value:
            key.tag = _TAG + "str"
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        # Before any merge (<<), whose keys may rightly be repeated.
        _check_structure(node, (), {})
        return super().construct_document(node)

    def construct_whole_number(self, node: yaml.ScalarNode) -> int | str:
        # What else YAML 1.1 takes for an integer (1:30, 0x1f) is more likely meant as text.
        return int(node.value) if re.fullmatch(r"[-+]?\d+(_\d+)*", node.value) else node.value


_Loader.add_constructor(_TAG + "int", _Loader.construct_whole_number)
_Loader.add_constructor(_TAG + "timestamp", lambda loader, node: node.value)
_Loader.add_implicit_resolver(_TAG + "int", re.compile(r"\d+$"), list("0123456789"))
_Loader.add_implicit_resolver(
    _TAG + "float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read this file: {error.strerror}.") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}: {error.reason}. Save it with the encoding UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}, line {line}: {error.problem}.{_hint(error)}") from None
    except (ValueError, KeyError, AttributeError) as error:  # From a tag such as "!!float x".
        raise ConfigError(f"{path}: a value does not fit its !! tag: {error}.") from None


def _hint(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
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


def _check_structure(node: yaml.Node, trail: tuple[str, ...], finished: dict[int, bool]) -> None:
    """Refuses repeated keys, and an alias inside its own anchor."""
    if id(node) in finished:
        if not finished[id(node)]:
            _refuse(f'"{".".join(trail)}" holds itself. Remove the alias', node)
        return
    finished[id(node)] = False
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_structure(item, trail, finished)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            name = str(key.value)
            if name in lines:
                where = ".".join((*trail, name))
                _refuse(f'"{where}" is repeated from line {lines[name]}. Remove or rename one', key)
            lines[name] = key.start_mark.line + 1
            _check_structure(value, (*trail, name), finished)
    finished[id(node)] = True


def _refuse(problem: str, node: yaml.Node) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
