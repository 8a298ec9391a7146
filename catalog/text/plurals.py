"""English plurals by rule, which spares users the download of WordNet."""

import re

#: The first ending that fits decides. Where spelling cannot tell (roofs, hooves), both are given.
_RULES = {
    r"([sxz]|sh)$": (r"\1es",),
    r"(ch|o)$": (r"\1es", r"\1s"),
    r"([^aeiou])y$": (r"\1ies",),
    r"(fe?)$": ("ves", r"\1s"),
    r"man$": ("men", "mans"),
    r"mouse$": ("mice", "mouses"),
    r"$": ("s",),
}


def plurals(noun: str) -> list[str]:
    """The plurals that a lower-case noun may have. Some are no words, and so never occur."""
    ending = next(ending for ending in _RULES if re.search(ending, noun))
    return [re.sub(ending, form, noun) for form in _RULES[ending]]
