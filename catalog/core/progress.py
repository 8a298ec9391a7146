"""Progress bars, and escaping of untrusted text before it is printed to a terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def printable(text: object) -> str:
    """`text` with control characters escaped, so that a terminal does not act on them."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


@contextmanager
def progress(title: str, total: int | None, unit: str = "rows") -> Iterator[Callable[[int], None]]:
    """Show a bar on stderr, if that is a terminal; yields the function that advances it."""
    # Bars of several ranks would overwrite each other.
    if not sys.stderr.isatty() or os.environ.get("LOCAL_RANK", "0") != "0":
        yield lambda count: None
        return

    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.fields[rate]:,.0f} " + unit + "/s"),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(printable(title), total=total, rate=0.0)
        yield lambda count: bar.update(task, advance=count, rate=bar.tasks[0].speed or 0.0)
