"""The results as Markdown tables and as a chart."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.jobs import BASELINE, CEILING, OURS

Rows = list[dict[str, Any]]

_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "images_per_second": ("Images/s", "{:,.0f}".format),
    "ratio": ("Against baseline", "{:.2f}".format),
    "cores": ("Cores", "{:.1f}".format),
    "peak_memory_mb": ("Peak MB", "{:,.0f}".format),
    "first_batch_seconds": ("First batch, s", "{:.2f}".format),
    "wait": ("Step waits", "{:.1%}".format),
    "slow_down": ("Step slows", "{:.1%}".format),
    "seconds": ("Seconds", "{:.2f}".format),
    "private_mb": ("Private MB", "{:,.0f}".format),
    "held_mb": ("Held MB", "{:,.0f}".format),
    "threads": ("Threads", "{:,}".format),
    "open_files": ("Open files", "{:,}".format),
}


def table(job: str, rows: Rows) -> str:
    keys = [key for key in _COLUMNS if any(key in row for row in rows)]
    lines = [[job, *(_COLUMNS[key][0] for key in keys)], ["---", *["---:"] * len(keys)]]
    for row in rows:
        name = row["contestant"] + (f" ({row['absent']})" if "absent" in row else "")
        lines.append([name, *(_COLUMNS[key][1](row[key]) if key in row else "" for key in keys)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw_chart(jobs: dict[str, Rows], path: Path) -> None:
    """One panel for each job with peers. A bar that would dwarf the others is cut and labelled."""
    from matplotlib.figure import Figure

    jobs = {job: [row for row in rows if "ratio" in row] for job, rows in jobs.items()}
    jobs = {job: rows for job, rows in jobs.items() if len(rows) > 3} or {
        j: r for j, r in jobs.items() if r
    }
    if not jobs:
        return
    figure = Figure(figsize=(5.5 * len(jobs), 4), layout="constrained")
    for axes, (job, rows) in zip(
        figure.subplots(1, len(jobs), squeeze=False)[0], jobs.items(), strict=True
    ):
        rows = sorted(rows, key=lambda row: row["ratio"])
        limit = min(rows[-1]["ratio"], 1.3 * rows[-2:][0]["ratio"])
        names = [row["contestant"] for row in rows]
        bars = axes.barh(
            names, [min(row["ratio"], limit) for row in rows], color=[*map(_colour, names)]
        )
        labels = [f"{row['ratio']:.2f}x" + " (bar cut)" * (row["ratio"] > limit) for row in rows]
        axes.bar_label(bars, labels, padding=3)
        axes.set(title=job, xlabel=f"Images/s against the {BASELINE}", xlim=(0, 1.45 * limit))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _colour(name: str) -> str:
    return "#2563eb" if name.startswith(OURS) else "#d1d5db" if name == CEILING else "#6b7280"
