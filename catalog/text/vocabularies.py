"""Turns the option `entities` into a vocabulary."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from catalog.config.roots import at_home
from catalog.config.typed import plain
from catalog.config.yaml_text import read_settings, read_yaml
from catalog.errors import ConfigError
from catalog.text.entities import Vocabulary

VocabularyChoice = str | os.PathLike[str] | Sequence[str] | Mapping[str, Any] | None

_DEFAULT = Path(__file__).with_name("entities.yaml")


class _Content(msgspec.Struct, forbid_unknown_fields=True):
    entities: list[str]
    synonyms: dict[str, str] = {}
    filter_words: list[str] = []  #: OVSegmentor's vocabulary has these for its preparation script.


def load_vocabulary(choice: VocabularyChoice = None) -> Vocabulary:
    """From a list of entities, a mapping with `entities` and `synonyms`, or a file of either."""
    data, where = plain(_DEFAULT if choice is None else choice), "entities"
    if isinstance(data, str):
        data, where = _read(at_home(data)), data
    try:
        content = msgspec.convert({"entities": data} if isinstance(data, list) else data, _Content)
        if not content.entities:
            raise ConfigError("the vocabulary is empty. List at least one entity.")
        return Vocabulary(content.entities, content.synonyms)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ConfigError(
            f"{where}: {error}. Give a list of names, or a mapping such as "
            "{entities: [dog, cat], synonyms: {puppy: dog}}."
        ) from None
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def _read(path: Path) -> Any:
    if path.suffix.lower() != ".json":
        return read_yaml(path)
    text = read_settings(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: cannot read this file: {error}.") from None
