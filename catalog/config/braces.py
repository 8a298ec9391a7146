"""Expands the braces of a file pattern, after counting what they would give."""

import re

from braceexpand import braceexpand

from catalog.errors import ConfigError
from catalog.limits import FILES, NESTING

_LONGEST_PATH = 4096  # Linux's. Without it, a long pattern would be copied a million times.
# Captures a range as braceexpand reads it, which is with a line break at its end too.
_TOKEN = re.compile(r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?\n?\}|[{},]")


def expand_braces(pattern: str) -> list[str]:
    """`pattern` has forward slashes, and so escapes nothing."""
    if count_names(pattern) > FILES.value:
        raise too_many_files(pattern)
    names = []
    for name in braceexpand(pattern):
        if len(name) > _LONGEST_PATH:
            raise ConfigError(f"{name!r:.80} is longer than any path. Correct it.")
        names.append(name)
    return names


def too_many_files(pattern: str) -> ConfigError:
    return ConfigError(f"{FILES.refusal(f'{pattern!r:.200} names')}. Narrow the pattern.")


def count_names(pattern: str) -> int:
    """Exact up to the limit. braceexpand cannot tell: it lists every range before it yields."""
    enough, deepest = FILES.value + 1, NESTING.value
    groups = [[1]]  # For the pattern and each open brace: how many names each alternative has.
    for token in _TOKEN.finditer(pattern):
        factor = 1
        if token[0] == "{":
            groups.append([1])
        elif token[0] == ",":
            groups[-1] += [1] * (len(groups) > 1)
        elif token[0] != "}":
            factor = _count_range(token)
        elif len(groups) > 1:
            factor = sum(groups.pop())
        else:
            raise _unpaired(pattern)
        if len(groups) - 1 > deepest:
            raise ConfigError(f"{NESTING.refusal(f'{pattern!r:.80} has')}. List the files.")
        groups[-1][-1] = min(groups[-1][-1] * factor, enough)
    if len(groups) > 1:
        raise _unpaired(pattern)
    return groups[0][0]


def _count_range(token: re.Match[str]) -> int:
    first, last, step = token.groups("1")
    if max(map(len, (first, last, step))) > 40:
        raise ConfigError(f"the numbers in {token[0]!r:.80} are too long. Correct them.")
    if first.isalpha() or last.isalpha():
        return len([*braceexpand(token[0])])
    return abs(int(last) - int(first)) // (int(step) or 1) + 1


def _unpaired(pattern: str) -> ConfigError:
    return ConfigError(f"the braces in {pattern!r:.200} do not pair up. Quote the whole pattern.")
