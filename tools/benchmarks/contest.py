"""Runs one job's contestants in turn, round after round."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from benchmarks.contestant import Contestant
from benchmarks.figures import Measured, medians, summarize
from benchmarks.jobs import BASELINE, BUILDERS, CEILING, JOBS, OURS, PEERS, WORKERS, Setting
from benchmarks.report import Rows
from benchmarks.revision import Revision


def run_contest(
    setting: Setting, *, rounds: int, peers: bool, training: bool, against: Revision | None
) -> Rows:
    """One row for each contestant: ours first, and then the others from the fastest down."""
    job = JOBS[setting.job]
    earlier = f"{OURS} at {against.name}" if against else ""
    builders = BUILDERS | {BASELINE: job.baseline, OURS: job.ours}
    with ExitStack() as stack:
        contestants = {}
        for name in job.contestants:
            if peers or name not in PEERS:
                own = replace(setting, workers=WORKERS.get(name, job.workers))
                contestants[name] = Contestant(builders[name], own)
                stack.callback(contestants[name].close)
            if name == OURS and against:  # Next to ours, so that the machine drifts least.
                contestants[earlier] = Contestant(job.ours, own, against)
                stack.callback(contestants[earlier].close)

        rows: dict[str, dict[str, Any]]
        rows = {name: {"contestant": name} | c.ask("warm up") for name, c in contestants.items()}
        _exclude_other_work(rows)
        present = {name: contestants[name] for name in rows if "absent" not in rows[name]}
        timed = _ask_in_turn(present, "time", rounds)
        for name in present:
            others = {"ratio": timed.get(BASELINE, [])}
            if name == OURS:
                others["ratio_to_revision"] = timed.get(earlier, [])
            rows[name] |= summarize(timed[name], **others)

        if job.trains and training and "images_per_second" in rows[BASELINE]:
            # The baseline keeps up with this step even on the half of the cores that it leaves.
            seconds = 2.5 * setting.batch_size / rows[BASELINE]["images_per_second"]
            present.pop(CEILING, None)
            for name, measured in _ask_in_turn(present, str(seconds), rounds).items():
                rows[name] |= medians(measured)
    return sorted(rows.values(), key=_place)


def _ask_in_turn(
    contestants: dict[str, Contestant], command: str, rounds: int
) -> dict[str, list[Measured]]:
    answers: dict[str, list[Measured]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            answers[name].append(contestant.ask(command))
    return answers


def _exclude_other_work(rows: dict[str, dict[str, Any]]) -> None:
    """Marks as absent whoever makes pixels of another type or shape than the baseline."""
    expected = rows.get(BASELINE, {}).get("pixels")
    for row in rows.values():
        if expected and row.get("pixels", expected) != expected:
            row["absent"] = f"made {row['pixels']}, not {expected}"


def _place(row: dict[str, Any]) -> tuple[bool, float]:
    """Ours keep the job's order, since the sort is stable."""
    is_ours = row["contestant"].startswith(OURS)
    return not is_ours, 0 if is_ours else -row.get("images_per_second", 0)
