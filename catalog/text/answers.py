"""The answers that annotators gave to a question."""


def answers_in(field: object) -> list[str]:
    """A string is one answer and a null is none. Raises ValueError for anything but text."""
    values = field if isinstance(field, list | tuple) else [field]
    answers = [value for value in values if isinstance(value, str)]
    if len(answers) < len(values) and len(answers) + values.count(None) < len(values):
        raise ValueError(f"its answers are {field!r:.60}, not text or a list of text")
    return answers


def vote(answers: list[str]) -> tuple[str, list[str]]:
    """The most frequent answer, the earliest of any that tie; and all distinct ones, in order."""
    distinct = list(dict.fromkeys(answers))
    return max(distinct, key=answers.count), distinct
