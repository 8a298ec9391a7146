"""The keys of datasets.yaml, as written. `None` means that a key was left out."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

VERSION = 1
IMAGENET_CLASSES = "imagenet_1k"  #: As a value of `classes`, this names a list and not a file.

Role = Literal["train", "eval"]
Per = Literal["caption", "image"]
_Text = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=1)]
_Names = Annotated[tuple[_Text, ...], Meta(min_length=1)]
_NamedLabels = Annotated[dict[str, _Text], Meta(min_length=1)]
_Weight = Annotated[float, Meta(gt=0, le=1e18)]


class Spec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A mapping in which every key is known."""


class RootSpec(Spec, frozen=True):
    env: _Text | None = None
    default: _Text | None = None
    override: bool = False


class PathSpec(Spec, frozen=True):
    """A metadata value that names a file below a root."""

    root: _Text
    path: _Text


class SourceSpec(Spec, frozen=True):
    format: _Text
    root: _Text | None = None
    files: _Text | tuple[_Text, ...] = ()
    images: _Text | None = None
    columns: dict[str, _Text | None] = {}
    split: _Text | None = None
    features: _Text | None = None
    classes: _Text | _Names | _NamedLabels | None = None
    header: bool | None = None
    encoding: _Text | None = None
    options: dict[str, Any] = {}

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f'unknown encoding "{self.encoding}". Use a name such as utf-16 or cp1252'
            ) from None


class SubsetSpec(Spec, frozen=True):
    of: _Text
    indices: _Text | tuple[Annotated[int, Meta(ge=0, lt=2**63 - 1)], ...] | None = None
    root: _Text | None = None
    key: _Text | None = None
    first: _Count | None = None
    last: _Count | None = None
    fraction: Annotated[float, Meta(gt=0, le=1)] | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        require_one(self, "indices", "first", "last", "fraction")
        if self.seed is not None and self.fraction is None:
            raise ValueError("`seed` goes with `fraction` only")
        if (self.root or self.key) and not isinstance(self.indices, str):
            raise ValueError("`root` and `key` go with a file of `indices` only")


class EntrySpec(Spec, frozen=True):
    source: SourceSpec | None = None
    subset: SubsetSpec | None = None
    concat: Annotated[tuple[_Text, ...], Meta(min_length=1)] | None = None
    mix: Annotated[dict[str, _Weight], Meta(min_length=1)] | None = None
    description: str = ""
    role: Role | None = None
    per: Per | None = None
    evaluator: _Text | None = None
    sample_image: bool | int = False
    expect: _Count | None = None
    mapper: _Text | dict[str, Any] | None = None
    metadata: dict[str, Any] = {}
    obtain: str = ""
    override: bool = False

    def __post_init__(self) -> None:
        require_one(self, "source", "subset", "concat", "mix")


class FileSpec(Spec, frozen=True):
    """Roots and entries stay untyped here, so that an error in one can name it."""

    version: int = VERSION
    roots: dict[str, Any] | None = None
    datasets: dict[str, Any] | None = None


def require_one(spec: Spec, *keys: str) -> None:
    given = [key for key in keys if getattr(spec, key) is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise ValueError(f"give exactly one of {', '.join(keys)} (found {found})")
