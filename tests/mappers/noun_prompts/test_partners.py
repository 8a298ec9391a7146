import random
import shutil
from collections import Counter

import pytest

import catalog
from catalog.mappers.noun_prompts import partners as entity_index
from catalog.mappers.noun_prompts.mapper import NounPromptsMapper
from tests.support.compare import assert_same

PETS = ["a dog", "two puppies", "a cat and a dog", "a kitten", "a bus", "an empty road"]


@pytest.fixture
def pairs(epochs):
    """For each record, how often it got each partner: (its grey level, the shared entity)."""

    def draw(name, count=30, **options):
        seen = [Counter() for _ in catalog.get(name)]
        for batch in epochs(name, count, cross_image=True, **options):
            levels = batch["cross_image"][:, 0, 0, 0].tolist()
            for own, level, text in zip(seen, levels, batch["cross_entity"], strict=True):
                assert text.startswith("A photo of ")
                own[level, text.removeprefix("A photo of ")] += 1
        return seen

    return draw


def kinds(seen):
    return [set(own) for own in seen]


def test_a_partner_shares_an_entity_and_is_the_record_itself_only_if_none_does(table, pairs):
    assert kinds(pairs(table(PETS, shards=2))) == [
        {(1, "dog"), (2, "dog")},
        {(0, "dog"), (2, "dog")},
        {(0, "dog"), (1, "dog"), (3, "cat")},
        {(2, "cat")},
        {(4, "bus")},
        {(5, "")},
    ]


def test_an_entity_is_drawn_first_and_then_a_record(table, pairs):
    [seen, *_] = pairs(table(["a dog and a cat", "a cat", *["a dog"] * 4]), 120)

    assert 40 < seen[1, "cat"] < 80  # Drawing among all five records would give 24.


@pytest.mark.parametrize("seed", range(5))
def test_partners_in_random_views_are_exactly_those_that_a_search_finds(table, pairs, seed):
    rng = random.Random(seed)
    rows = [(rng.randrange(4), rng.sample(["dog", "cat", "bus", "cow"], 2)) for _ in range(9)]
    whole = table([" and ".join(own) for _, own in rows], images=[n for n, _ in rows], shards=3)
    kept = rng.sample(range(9), 5)
    catalog.register("some", subset={"of": whole, "indices": kept})

    for row, seen in zip(kept, pairs("some", 60), strict=True):
        image, own = rows[row]
        sharing = {(rows[n][0], entity) for n in kept for entity in rows[n][1] if entity in own}
        others = {pair for pair in sharing if pair[0] != image}
        assert set(seen) == others if others else set(seen) <= sharing


def test_another_caption_of_the_same_image_comes_before_the_record_itself(table, epochs):
    name = table([["a dog", "the dog", "a road"]])
    catalog.register("looped", mix={name: 3, table(["a bus"] * 3, images=[9] * 3): 1})

    for batch in epochs("looped", 4, cross_image=True):
        decode = catalog.build_mapper(name).tokenizer.decode
        theirs = zip(batch["raw_caption"], map(decode, batch["cross_caption"]), strict=True)
        assert set(theirs) == {
            ("a dog", "the dog"),
            ("the dog", "a dog"),
            ("a road", "a road"),
            ("a bus", "a bus"),
        }


def test_of_a_partners_captions_one_with_the_entity_is_taken(table, epochs):
    name = table([["a dog"], ["a road", "my puppy", "a bus"]], per="image")
    expected = catalog.build_mapper(name).tokenizer("my puppy")

    for batch in epochs(name, 8, cross_image=True):
        assert_same(batch["cross_caption"][0], expected)


def test_partners_cross_the_members_of_a_concatenation(table, pairs):
    catalog.register("both", concat=[table(["a dog"], images=[7]), table(["a pup"], images=[8])])

    assert kinds(pairs("both", 3)) == [{(8, "dog")}, {(7, "dog")}]


def test_the_entity_column_stands_in_for_the_caption(table, pairs):
    name = table(["a dog", "a dog", "x", "a puppy"], entity=["Moon", "dogs", " moon ,", None])

    assert kinds(pairs(name, 3)) == [{(2, "moon")}, {(3, "dog")}, {(0, "moon")}, {(1, "dog")}]


@pytest.fixture
def listing(table):
    def make(first=0):
        return table(
            ["a dog"] * 4,
            images=[first + n for n in (0, 1, 2, 0)],
            shards=2,
            pairindex=[[0, 0, 2, 3], [0, 2], [2], [0]],
            pairentity=[["a", "b", "c", "d"], ["e", "f"], ["g"], ["h"]],
        )

    return make


def test_listed_partners_need_no_index_and_prefer_another_image(listing, pairs, monkeypatch):
    monkeypatch.setattr(
        entity_index, "_build_entity_index", lambda *_: pytest.fail("an index was built")
    )

    assert kinds(pairs(listing())) == [{(2, "c")}, {(0, "e"), (2, "f")}, {(2, "g")}, {(0, "h")}]


def test_listed_rows_count_within_their_own_table(listing, pairs):
    catalog.register("both", concat=[listing(), listing(10)])

    assert kinds(pairs("both"))[4:6] == [{(12, "c")}, {(10, "e"), (12, "f")}]


def test_listed_rows_that_a_subset_left_out_never_return(listing, pairs):
    catalog.register("some", subset={"of": listing(), "indices": [3, 2, 1]})

    assert kinds(pairs("some")) == [{(1, "dog"), (2, "dog")}, {(0, "dog"), (1, "dog")}, {(2, "f")}]


@pytest.mark.parametrize(
    ("numbers", "entities", "reason"),
    [
        ([2], ["dog"], "lists row 2, but the table's rows are 0 to 1"),
        ([-1], ["dog"], "lists row -1"),
        ([1, 1], ["dog"], "has 2 items, but pairentity 1"),
        ("[1]", "['dog']", "must be a list of row numbers"),
    ],
)
def test_a_malformed_list_makes_a_bad_record(table, epochs, numbers, entities, reason):
    name = table(["a dog"] * 2, pairindex=[numbers, None], pairentity=[entities, None])

    with pytest.raises(catalog.BadRecordError, match=f"record 0 .*{reason}"):
        epochs(name, cross_image=True)


@pytest.mark.parametrize("options", [{}, {"transform": lambda image: image}], ids=["batch", "each"])
def test_an_unreadable_partner_follows_the_rules_for_bad_records(table, epochs, tmp_path, options):
    name = table(["a dog", "a dog", "a cat", "a cat"])
    (tmp_path / "1.png").write_bytes(b"broken")
    blame = r"record 0 .*0\.png.*its partner, .*1\.png"

    with pytest.raises(catalog.BadRecordError, match=blame):
        epochs(name, cross_image=True, **options)
    with pytest.raises(catalog.BadRecordError, match="more than max_bad=1"):
        epochs(name, cross_image=True, max_bad=1, **options)
    [batch] = epochs(name, cross_image=True, max_bad=2, **options)
    assert batch["raw_caption"] == ["a cat"] * 4
    assert (batch["image"] + batch["cross_image"]).unique().tolist() == [2 + 3]


def test_a_mapper_object_pairs_within_the_one_dataset_that_it_is_given_to(table):
    whole = table(["a dog"] * 4)
    catalog.register("some", subset={"of": whole, "first": 2})
    mapper = catalog.build_mapper(whole, cross_image=True)
    mapper(catalog.get(whole)[0])

    loader = catalog.build_loader("some", batch_size=2, mapper=mapper, workers=0)

    assert {n for _ in range(9) for b in loader for n in b["cross_image"].unique().tolist()} == {
        0,
        1,
    }
    with pytest.raises(catalog.ConfigError, match="a mapper for each dataset"):
        catalog.build_loader(whole, batch_size=2, mapper=mapper)


def test_a_mapper_without_a_dataset_says_how_to_give_it_one(table):
    record = catalog.get(table(["a dog"]))[0]

    with pytest.raises(catalog.ConfigError, match=r"mapper\.bind\(records\)"):
        NounPromptsMapper(train=True, cross_image=True)(record)


def test_a_copy_of_the_data_gets_the_same_partners(table, pairs, tmp_path, tmp_path_factory):
    name = table(["a dog"] * 8)
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("elsewhere") / "data")
    source = {"format": "arrow", "files": [copy / f"{name}_0.arrow"], "images": copy}
    catalog.register("copy", source=source, role="train")
    options = {"mapper": "noun_prompts", "recipe": "stretch", "size": 8, "normalize": False}

    assert pairs("copy", 2, **options) == pairs(name, 2)
