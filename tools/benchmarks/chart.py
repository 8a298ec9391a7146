"""The ratios to the baseline as a chart, with their ranges over the rounds."""

from pathlib import Path
from typing import Any

from benchmarks.jobs import BASELINE, CEILING, OURS, PEERS
from benchmarks.report import Rows, figure


def draw_chart(jobs: dict[str, Rows], path: Path) -> None:
    """One panel for each job with peers, or for each job if none has any."""
    from matplotlib.figure import Figure

    rated = {job: [row for row in rows if "ratio" in row] for job, rows in jobs.items()}
    panels = {job: rows for job, rows in rated.items() if _has_peers(rows)}
    panels = panels or {job: rows for job, rows in rated.items() if rows}
    if not panels:
        return
    height = 1.2 + 0.26 * max(map(len, panels.values()))
    chart = Figure(figsize=(6 * len(panels), height), layout="constrained")
    for axes, job in zip(chart.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _draw_panel(axes, job, panels[job])
    chart.savefig(path, dpi=100)


def _draw_panel(axes: Any, job: str, rows: Rows) -> None:
    """A bar that would dwarf the others is cut, and its label says so."""
    rows = sorted(rows, key=lambda row: row["ratio"])
    limit = 2.5 * max((row["ratio_range"][1] for row in rows[:-1]), default=1)
    limit = min(limit, max(row["ratio_range"][1] for row in rows))
    names = [row["contestant"] for row in rows]
    axes.barh(names, [min(row["ratio"], limit) for row in rows], color=[*map(_colour, names)])
    for place, row in enumerate(rows):
        low, high = (min(end, limit) for end in row["ratio_range"])
        if low < high:
            axes.plot([low, high], [place, place], "|-", color="black", linewidth=1)
        label = figure(row, "ratio") + (", cut" if row["ratio_range"][1] > limit else "")
        axes.annotate(label, (high, place), (5, 0), textcoords="offset points", va="center")
    axes.set(title=job, xlim=(0, 1.9 * limit))
    axes.set_xlabel(f"Images/s against the {BASELINE}, with the rounds' range")
    axes.spines[["top", "right"]].set_visible(False)


def _has_peers(rows: Rows) -> bool:
    return any(row["contestant"] in PEERS for row in rows)


def _colour(name: str) -> str:
    return "#60a5fa" if name.startswith(OURS) else "#e5e7eb" if name == CEILING else "#9ca3af"
