"""The nouns and noun phrases of a caption, by NLTK's part-of-speech tags."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from catalog.errors import MissingDataError
from catalog.extras import import_extra

_DOWNLOAD = "python -m nltk.downloader punkt_tab averaged_perceptron_tagger_eng"
#: NLTK gives up on a text after some seconds, so a long one is cut, at a space if it has any.
_PIECE = re.compile(r".{1,10000}(?:\s|\Z)|.{10000}", re.DOTALL)

#: A caption's words, each with its Penn Treebank tag.
Tagged = Sequence[tuple[str, str]]


class Nouns(NamedTuple):
    texts: list[str]
    positions: list[int]  #: Of each text's first word, among NLTK's words.


def single_nouns(tagged: Tagged) -> Nouns:
    """Every noun, with repeats. As in OVSegmentor, plural names (NNPS) do not count."""
    positions = [n for n, (_, tag) in enumerate(tagged) if tag in ("NN", "NNS", "NNP")]
    return Nouns([tagged[n][0] for n in positions], positions)


def noun_phrases(tagged: Tagged) -> Nouns:
    """Each longest run of nouns and adjectives that ends in a noun, without repeats."""
    starts: dict[str, int] = {}
    in_phrase = [tag.startswith("NN") or tag == "JJ" for _, tag in tagged]
    for _, group in groupby(range(len(tagged)), in_phrase.__getitem__):
        run = list(group)
        if nouns := [n for n in run if tagged[n][1].startswith("NN")]:
            phrase = " ".join(word for word, _ in tagged[run[0] : nouns[-1] + 1])
            starts.setdefault(phrase, run[0])
    return Nouns(list(starts), list(starts.values()))


WORD_TYPES: dict[str, Callable[[Tagged], Nouns]] = {
    "noun": single_nouns,
    "noun_phrase": noun_phrases,
}


class Tagger:
    """Splits and tags English text. Threads can share one, and a copy finds the same data."""

    def __init__(self, data_folders: Sequence[str] = ()) -> None:
        nltk = import_extra("nltk", extra="nouns", purpose="Finding nouns")
        nltk.data.path += [folder for folder in data_folders if folder not in nltk.data.path]
        self.version: str = nltk.__version__
        self._data_folders = tuple(map(str, nltk.data.path))
        self._split = nltk.word_tokenize
        try:
            # Both are loaded now, so that missing data is one error, and not one in each worker.
            self._model = _load(nltk.tag.PerceptronTagger, self._data_folders)
            self._split("Ready.")
        except (LookupError, OSError, ValueError) as error:
            raise MissingDataError(
                f"Finding nouns needs NLTK's data for English. Run: {_DOWNLOAD}\n"
                "Or set NLTK_DATA to a folder that holds it, and that only its owner can write. "
                f"NLTK looked in {', '.join(self._data_folders)}."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return Tagger, (self._data_folders,)

    def __call__(self, text: str) -> Tagged:
        return self._model.tag(
            [word for part in _PIECE.findall(text) for word in self._split(part)]
        )


@cache
def _load(model: Callable[[], Any], data_folders: tuple[str, ...]) -> Any:
    """Reading the weights takes a third of a second, so it is done once for each search path."""
    return model()
