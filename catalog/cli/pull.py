"""`catalog pull`: fetch datasets from their remote roots ahead of their use."""

from typing import Annotated

from typer import Argument, Option

from catalog.config.entry import Entry
from catalog.config.files import Need, fetch_needs, needs_of
from catalog.config.roots import RootedPath
from catalog.config.source_files import require_image_folder
from catalog.errors import ConfigError
from catalog.progress import printable
from catalog.registry.access import entry_of
from catalog.remote.fetching import WORKERS, is_offline
from catalog.remote.transfer import spell_size


def pull(
    names: Annotated[list[str], Argument(help="The datasets.")],
    workers: Annotated[int, Option(min=1, help="Files in transfer at once.")] = WORKERS,
) -> None:
    """Fetch what datasets need from remote roots, or bring the cache's copy up to date."""
    if is_offline():
        raise ConfigError("CATALOG_OFFLINE is set, so nothing can be fetched. Unset it.")
    for entry in [entry_of(name) for name in names]:  # A mistyped name fails before any transfer.
        print(printable(f"{entry.name}: {_pull(entry, workers)}"))


def _pull(entry: Entry, workers: int) -> str:
    parts = {part.name: part for part in entry.walk()}.values()
    for part in parts:
        require_image_folder(part)
    needs = [(part, [*needs_of(part), *_metadata_needs(part)]) for part in parts]
    if not any(need.root.url for _, own in needs for need in own):
        return "has no remote root"
    files = [f for part, own in needs for f in fetch_needs(part, own, force=True, workers=workers)]
    if not files:
        return "up to date"
    return f"fetched {len(files):,} file(s), {spell_size(sum(file.size or 0 for file in files))}"


def _metadata_needs(entry: Entry) -> list[Need]:
    paths = (value for value in entry.metadata.values() if isinstance(value, RootedPath))
    return [Need("optional", path.root, path.path) for path in paths]
