"""Strategies for input that nobody meant to give."""

from hypothesis import strategies as st


def spliced(pieces, most=8):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


_AWKWARD = ["dog", "&#", "9" * 5000, "&amp;", "Ã©", "\ud800", "İ", "\u0301", "{}", "{question}"]
TEXTS = spliced([*_AWKWARD, *" -;.'\"\0\x1c\x85\n\\😀漢²"]) | st.text(max_size=8)

# None of these names a URL, a model on the hub, or a folder above the test's own.
_WORDS = ["", " ", "a b", "a\0", "\ud800", "~no one/a", "x" * 5000, "{", "{}", "é漢"]
_KEYS = st.sampled_from(["root", "type", "entities", "as_dict", "_computed", "gt_json", 1, None])
_SCALARS = st.sampled_from([None, True, -1, 0, 3, 0.5, float("nan"), b"x", 1j, {1}, *_WORDS])
VALUES = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=2),
    max_leaves=3,
)
