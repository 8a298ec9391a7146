"""The accuracy of the VQA challenge, with its normalisation of answers.

The rules have quirks. They stay, because published scores depend on them.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

_SIGNS = frozenset(';/[]"{}()=+\\_-><@`,?!')
_GROUPED_DIGITS = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
_MOST_FULL_STOPS = 32  # The official script passes a flag of this value as the count.
_ARTICLES = frozenset({"a", "an", "the"})
_NUMBERS = "zero one two three four five six seven eight nine ten"
_CONTRACTIONS = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't
    haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am might've mightn't
    mightn't've must've mustn't needn't not've o'clock oughtn't 'ow's'at shan't she'd've should've
    shouldn't shouldn't've somebody'd somebody'd've somebody'll somebody's someone'd someone'd've
    someone'll someone's something'd something'd've something'll that's there'd there'd've there're
    there's they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't what'll
    what're what's what've when's where'd where's where've who'd who'd've who'll who's who've why'll
    why're why's won't would've wouldn't wouldn't've y'all y'all'd've y'all'll you'd you'd've you'll
    you're you've
"""
#: Numbers become digits, and a contraction that lacks one apostrophe gets it back.
_SPELLINGS = {"none": "0"} | {word: str(n) for n, word in enumerate(_NUMBERS.split())}
_SPELLINGS |= {
    word[:at] + word[at + 1 :]: word
    for word in _CONTRACTIONS.split()
    for at, letter in enumerate(word)
    if letter == "'"
}


def accuracy(answer: str, references: Sequence[str], *, exact_if_unanimous: bool) -> float:
    """From 0 to 1: min(1, matches / 3), averaged over the ways to leave one annotator out."""
    answer, *others = map(_trimmed, (answer, *references))
    if not (exact_if_unanimous and len(set(others)) == 1):
        answer, *others = map(normalize, (answer, *others))
    count, matches = len(others), others.count(answer)
    if count < 4:
        # Three others can never agree. With four annotators the formula is this share, too.
        return matches / count
    return (matches * min(3, matches - 1) + (count - matches) * min(3, matches)) / (3 * count)


@lru_cache(maxsize=100_000)
def normalize(answer: str) -> str:
    text = answer = _trimmed(answer)
    has_grouped_digits = _GROUPED_DIGITS.search(answer)
    for sign in _SIGNS.intersection(answer):
        vanishes = has_grouped_digits or f"{sign} " in answer or f" {sign}" in answer
        text = text.replace(sign, "" if vanishes else " ")
    words = _FULL_STOP.sub("", text, count=_MOST_FULL_STOPS).lower().split()
    return " ".join(_SPELLINGS.get(word, word) for word in words if word not in _ARTICLES)


def _trimmed(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()
