"""Runs the command in this process."""

import contextlib
import io

import catalog
from catalog.cli import main


def invoke(*arguments):
    """What `catalog ARGUMENTS` prints on stdout. A failure raises SystemExit with its message."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            if end.code:
                raise
    return output.getvalue()


def pack(name, folder, *options):
    """Packs `name`, loads the printed entry, and returns that entry's name."""
    entry = folder.with_name(f"{folder.name}.yaml")
    entry.write_text(invoke("pack", name, folder, *options))
    [packed] = catalog.load_yaml(entry)
    return packed
