"""The answers that annotators gave to a question."""

from typing import Any

from catalog.text.vetting import fault_in


def answers_in(field: object) -> list[str]:
    """A string is one answer and a null is none. Raises ValueError for an unusable one."""
    values = field if isinstance(field, list | tuple) else [field]
    answers: list[Any] = [value for value in values if value is not None]
    if fault := fault_in(answers, "answer"):
        raise ValueError(fault)
    return answers


def vote(answers: list[str]) -> tuple[str, list[str]]:
    """The most frequent answer, the earliest of any that tie; and all distinct ones, in order."""
    counts = dict.fromkeys(answers, 0)
    for answer in answers:
        counts[answer] += 1
    return max(counts, key=counts.__getitem__), list(counts)
