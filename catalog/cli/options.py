"""Options that several commands share, and what they mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import yaml
from typer import Option

from catalog.errors import ConfigError

MapperText = Annotated[
    str | None, Option(help="Mapper options as in YAML, such as '{max_length: 32}'.")
]
TokenizerName = Annotated[
    str | None, Option(help="In place of the entry's: clip, a Hugging Face name or a folder.")
]


def mapper_options(text: str | None, tokenizer: str | None) -> dict[str, Any]:
    """As under an entry's `mapper`, a bare name is the type."""
    try:
        options = yaml.safe_load(text) if text else {}
    except yaml.YAMLError:
        options = None
    options = {"type": options} if isinstance(options, str) else options
    if not isinstance(options, dict) or not all(isinstance(key, str) for key in options):
        raise ConfigError(f"--mapper is {text!r}. Give a name, or options like '{{size: 128}}'.")
    if "train" in options:
        raise ConfigError("--mapper cannot set `train`. It follows from the entry's role.")
    return options | ({"tokenizer": tokenizer} if tokenizer else {})


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Makes the folder of an output file, and explains a failure to write."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}. Choose another file.") from None
