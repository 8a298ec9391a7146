"""Decides what kind of rows a table holds, and which column gives each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from catalog.core.errors import DataError, abridge

#: The usual names of the fields that have more than their own.
_ALIASES = {
    "image": ("image", "filepath", "file_name"),
    "caption": ("caption", "captions", "text", "title", "sentence"),
    "answers": ("answers", "answer"),
}


@dataclass(frozen=True)
class Kind:
    required: tuple[str, ...]
    optional: tuple[str, ...]
    identity: tuple[str, ...] = ("image",)  #: Rows that agree on these show the same thing.


_EXTRAS = ("label", "entity", "pairindex", "pairentity")
QUESTIONS = Kind(
    ("image", "question"), ("image_id", "answers", "question_id", "choices", "answer_type")
)
CLIPS = Kind(("video_id", "caption"), ("start", "end"), identity=("video_id", "start", "end"))
CAPTIONS = Kind(("image", "caption"), ("image_id", *_EXTRAS, "class_id"))
LABELLED = Kind(("image",), ("image_id", "class_id", "class_name"))
IMAGES = Kind(("image",), ("image_id",))

Given = Mapping[str, str | None]


class MissingColumnError(DataError):
    """Tells a line that is no header from a header that is wrong."""


def kind_of(names: Sequence[str], given: Given) -> Kind:
    """What the entry's `columns` names counts for more than what the file happens to hold."""
    marks = {"question": QUESTIONS, "video_id": CLIPS, "class_id": LABELLED, "class_name": LABELLED}
    if declared := [kind for field, kind in marks.items() if given.get(field)]:
        return declared[0]
    if candidates("question", names, given):
        return QUESTIONS
    if candidates("video_id", names, given) and not candidates("image", names, given):
        return CLIPS
    has_class = any(candidates(field, names, given) for field in ("class_id", "class_name"))
    return LABELLED if has_class and not candidates("caption", names, given) else CAPTIONS


def match(names: Sequence[str], given: Given, kind: Kind, *, strict: bool = True) -> dict[str, int]:
    """Each field's position in `names`. If `strict`, all that `given` names must be there."""
    fields = dict.fromkeys((*kind.required, *kind.optional, *given))
    found = {field: candidates(field, names, given) for field in fields}
    # Beside a column of paths, image_id is an id. On its own, it is the path.
    if "image" in found and "image" not in given and not found["image"]:
        found["image"] = found["image_id"]
    for field, places in found.items():
        if not places and (field in kind.required or (strict and given.get(field))):
            raise _missing(field, names, given)
    for field, places in found.items():
        if len(places) > 1:
            raise DataError(
                f"each of the columns {[names[n] for n in places]} could be the {field}. "
                f"Choose one, as in `columns: {{{field}: NAME}}`, or rename the others.",
                key="columns",
            )
    return {field: places[0] for field, places in found.items() if places}


def candidates(field: str, names: Sequence[str], given: Given) -> list[int]:
    """The positions of the columns that could give `field`."""
    if field in given:
        if (wanted := given[field]) is None:
            return []
        exact = [n for n, name in enumerate(names) if name == wanted]
        return exact or [n for n, name in enumerate(names) if _folded(name) == _folded(wanted)]
    taken = {_folded(name) for name in given.values() if name}
    usual = set(_ALIASES.get(field, [field])) - taken
    return [n for n, name in enumerate(names) if _folded(name) in usual]


def _folded(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _missing(field: str, names: Sequence[str], given: Given) -> MissingColumnError:
    wanted = f'"{given[field]}"' if given.get(field) else f"for the {field}"
    remedy = f"Name the right one, as in `columns: {{{field}: NAME}}`."
    if field == "image" and any("url" in name.lower() or "://" in name for name in names):
        remedy += " Images that are only URLs must be downloaded first, as img2dataset does."
    if field == "caption" and "label" in map(_folded, names):
        remedy += " If the labels are classes, name their column as `class_id` or `class_name`."
    if field == "caption" and "column0" in names:
        remedy += " If a column holds classes, name it as `class_id` or `class_name` instead."
    listed = abridge([f"{name!r:.60}" for name in names], 20) or "none"
    return MissingColumnError(f"it has no column {wanted}, only {listed}. {remedy}", key="columns")
