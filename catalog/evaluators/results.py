"""The file of predictions that challenge servers take."""

import json
from pathlib import Path
from typing import Any

from catalog.errors import DataError
from catalog.storage.atomic import write_atomically


def write_results(folder: Path, results: list[dict[str, Any]]) -> None:
    path = folder / "results.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            file.write(json.dumps(results).encode())
    except OSError as error:
        raise DataError(f"cannot write {path}: {error}. Choose another output_dir.") from error
