import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import catalog
from catalog.video import attention_masks
from tests.support.compare import assert_same
from tests.support.data import vectors
from tests.support.tasks import bits


def rows(*texts):
    return torch.tensor([*map(bits, texts)])


def sees(kind, roles, query, key):
    """The documented table, one cell at a time."""
    asking, asked = roles[query], roles[key]
    if asked == "padding":
        return False
    if kind == "textgen" and asked == "text":
        return asking == "text" and key <= query
    if kind == "videogen" and asked in ("video", "sep") and asking != "sep":
        return asking == asked == "video" and key <= query
    return True


def test_masks_match_upstream(shared):
    for case in vectors(shared, "attention_masks_2d")["cases"]:
        [mask] = attention_masks(rows(case["vmask"]), rows(case["cmask"]), case["mask_type"])
        assert_same(mask, rows(*case["expected"]))


@given(
    st.sampled_from(["full", "textgen", "videogen"]),
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 4)), min_size=1, max_size=4),
)
def test_every_row_of_a_batch_follows_the_table(kind, lengths):
    frames, tokens = torch.tensor(lengths).T[..., None]
    masks = attention_masks(torch.arange(5) < frames, torch.arange(6) < tokens + 2, kind)
    for mask, (v, t) in zip(masks, lengths, strict=True):
        roles = ["cls", *["video"] * v, *["padding"] * (5 - v), "sep"]
        roles += ["text"] * t + ["padding"] * (4 - t)
        assert mask.tolist() == [[sees(kind, roles, q, k) for k in range(11)] for q in range(11)]


def test_masks_are_built_on_the_given_device():
    masks = attention_masks(rows("10"), rows("1110"), "textgen", device="meta")
    assert (masks.device.type, masks.shape, masks.dtype) == ("meta", (1, 6, 6), torch.bool)


@pytest.mark.parametrize(
    ("vmasks", "cmasks", "kind", "message"),
    [
        (["110", "101"], ["111", "111"], "full", "row 1 of vmasks has a gap"),
        (["110"], ["11101"], "full", "row 0 of cmasks has a gap"),
        (["110"], ["1100"], "full", "fewer than 3 tokens"),
        (["110"], ["111", "111"], "full", "a row of each for every text"),
        (["110"], ["111"], "text_gen", 'Did you mean "textgen"'),
    ],
)
def test_faulty_input_is_an_error(vmasks, cmasks, kind, message):
    with pytest.raises(catalog.ConfigError, match=message):
        attention_masks(rows(*vmasks), rows(*cmasks), kind)
