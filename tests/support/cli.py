"""Runs the command in this process."""

import contextlib
import io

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
