"""Loads a vocabulary of entities, finds them in captions, and masks them."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from catalog.config.roots import at_home
from catalog.config.yaml_text import read_settings, read_yaml
from catalog.core.errors import ConfigError, suggest
from catalog.core.validation import plain
from catalog.text.templates import SLOT

VocabularyChoice = str | os.PathLike[str] | Sequence[str] | Mapping[str, Any] | None

#: Maps a noun's ending to its plural endings; the first match applies. An ambiguous ending has two
#: plurals, as in "roofs" and "hooves".
_RULES = {
    r"([sxz]|sh)$": (r"\1es",),
    r"(ch|o)$": (r"\1es", r"\1s"),
    r"([^aeiou])y$": (r"\1ies",),
    r"(fe?)$": ("ves", r"\1s"),
    r"man$": ("men", "mans"),
    r"mouse$": ("mice", "mouses"),
    r"$": ("s",),
}
_WORD = re.compile(r"([^\W\d_]+(?:-[^\W\d_]+)*)")
_DEFAULT = Path(__file__).with_name("entities.yaml")


def _plurals(noun: str) -> list[str]:
    """The possible plurals of a lower-case noun. A wrong guess is harmless: it never matches."""
    ending = next(ending for ending in _RULES if re.search(ending, noun))
    return [re.sub(ending, form, noun) for form in _RULES[ending]]


@dataclass(frozen=True, slots=True)
class Mentions:
    """A caption, split at every mention of an entity."""

    entities: list[str]  #: The vocabulary's name for each mention, in order.
    between: list[str]  #: The text before, between and after the mentions.

    def distinct(self) -> list[str]:
        """The entities without repeats, in order of first mention."""
        return list(dict.fromkeys(self.entities))

    def masked(self, mask: str) -> str:
        return mask.join(self.between)

    def named(self) -> str:
        """The caption with each mention replaced by its entity."""
        return "".join(map(str.__add__, self.between, [*self.entities, ""]))

    def answer(self, template: str) -> str:
        """The template up to its `{}`, followed by the entities, as in "a photo of dog and cat"."""
        return template.partition(SLOT)[0] + " and ".join(self.distinct())


class Vocabulary:
    """Entities and their synonyms, matched in any letter case, as written or in the plural."""

    def __init__(self, entities: Sequence[str], synonyms: Mapping[str, str]) -> None:
        written: dict[str, str] = {}
        known = set(entities)
        for name, entity in [*zip(entities, entities, strict=True), *synonyms.items()]:
            if entity not in known:
                raise ConfigError(
                    f'the synonym "{name}" stands for "{entity}", which is not among the '
                    f"entities. {suggest(entity, entities)}"
                )
            if written.setdefault(_spelling(name), entity) != entity:
                raise ConfigError(
                    f'"{name}" stands for both "{written[_spelling(name)]}" and "{entity}". '
                    "Remove one."
                )
        inflected = {form: entity for name, entity in written.items() for form in _plurals(name)}
        #: Maps every accepted spelling, in lower case, to its entity.
        self.spellings = inflected | written
        #: For each first word, the word counts of the names that start with it, longest first.
        self._lengths: dict[str, list[int]] = {}
        for words in sorted(map(str.split, self.spellings), key=len, reverse=True):
            lengths = self._lengths.setdefault(words[0], [])
            if len(words) not in lengths:
                lengths.append(len(words))

    def find(self, caption: str) -> Mentions:
        """Find the entities in `caption`, from left to right, preferring the longest name."""
        parts = _WORD.split(caption)  # Words are at the odd positions.
        entities, between = [], []
        done = 0
        for start in range(1, len(parts), 2):
            for length in self._lengths.get(parts[start].lower(), ()):
                stop = start + 2 * length - 1
                is_free = done <= start and stop < len(parts)
                entity = self._entity(parts[start:stop]) if is_free else None
                if entity:
                    entities.append(entity)
                    between.append("".join(parts[done:start]))
                    done = stop
        return Mentions(entities, [*between, "".join(parts[done:])])

    def canonical(self, names: Iterable[str]) -> list[str]:
        """The distinct entities that `names` stand for. An unknown name stands for itself."""
        spelled = filter(None, (" ".join(name.lower().split()) for name in names))
        return list(dict.fromkeys(self.spellings.get(name, name) for name in spelled))

    def _entity(self, parts: list[str]) -> str | None:
        return self.spellings.get(" ".join("".join(parts).lower().split()))


def _spelling(name: str) -> str:
    words = name.split()
    if not words or not all(map(_WORD.fullmatch, words)):
        raise ConfigError(
            f'"{name}" could never match. Write names as words of letters, with hyphens inside '
            "and spaces between them."
        )
    return " ".join(words).lower()


class _Content(msgspec.Struct, forbid_unknown_fields=True):
    entities: list[str]
    synonyms: dict[str, str] = {}
    filter_words: list[str] = []  #: Ignored. Accepted because OVSegmentor's file has this key.


def load_vocabulary(choice: VocabularyChoice = None) -> Vocabulary:
    """Load a list of entities, a mapping with `entities` and `synonyms`, or a file with either."""
    data = plain(_DEFAULT if choice is None else choice)
    where = "entities"
    if isinstance(data, str):
        where = data
        data = _read(at_home(data))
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
