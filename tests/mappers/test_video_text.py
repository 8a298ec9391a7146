import errno
import json
import resource

import numpy as np
import psutil
import pytest
import torch
from transformers import AutoTokenizer

import catalog
from benchmarks import video_baseline
from catalog.core.rng import KeyedRng
from tests.support.compare import assert_same
from tests.support.data import vectors
from tests.support.forks import capped
from tests.support.tasks import (
    BERT,
    bits,
    npy,
    register_rows,
    small_tokenizer,
)


@pytest.fixture(scope="module")
def bert():
    return AutoTokenizer.from_pretrained(BERT)


@pytest.fixture
def videos(tmp_path):
    """Each row's `features` go into a file, unless they are to be embedded."""

    def make(rows=None, *, name="mine", embedded=False, **entry):
        table = []
        for number, row in enumerate(rows or clip_rows()):
            row = {"video_id": f"v{number}", "caption": ["red"]} | row
            data = row.pop("features")
            data = npy(data) if isinstance(data, np.ndarray) else data
            path = tmp_path / f"{name}{number}.npy"
            if data is not None:
                path.write_bytes(data)
            table.append(row | ({"features": data} if embedded else {"feature_file": str(path)}))
        mapper = {"type": "video_text", "max_video_len": 6, "max_length": 14}
        return register_rows(tmp_path, table, name=name, mapper=mapper, **entry)

    return make


def clip_rows(count=8):
    rng = np.random.default_rng(0)
    return [
        {
            "features": rng.normal(size=(n + 2, 4)),
            "caption": [f"{n}{' red' * (n + k)}" for k in range(1 + n % 3)],
            "start": rng.integers(0, 4, n % 4).tolist(),
            "end": rng.integers(0, 12, n % 4).tolist(),
        }
        for n in range(count)
    ]


def words():
    return small_tokenizer(cls_token="<s>", sep_token="</s>", pad_token="<unk>")


def loader(name, **options):
    defaults = {"batch_size": 8, "tokenizer": words(), "shuffle": False, "workers": 0}
    return catalog.build_loader(name, **defaults | options)


def window(record, frames, key):
    start = key % frames
    return {"start": start, "end": start + 2}


def test_video_sequences_match_upstream(shared, videos):
    for number, case in enumerate(vectors(shared, "video_sequences")["cases"]):
        features = np.reshape(case["features"], (-1, case["feature_dim"]))
        name = videos([{"features": features, **(case["clips"] or {})}], name=f"c{number}")
        [batch] = loader(name, max_video_len=case["max_video_len"])
        assert_same(batch["vfeats"][0], torch.tensor(case["expected"]["vfeats"]))
        assert_same(batch["vmasks"][0], torch.tensor(bits(case["expected"]["vmasks"])))


@pytest.mark.slow
def test_text_sequences_match_upstream(shared, videos, bert):
    record = catalog.get(videos())[0]
    for case in vectors(shared, "text_sequences")["cases"]:
        text, indexes = case["text"], case["clip_indexes"]
        lengths = {"max_video_len": case["max_video_len"], "max_length": case["max_len"]}
        mapper = catalog.build_mapper("mine", tokenizer=bert, **lengths)
        fields = {"captions": [text]}
        if isinstance(text, dict):
            fields = {
                "captions": text["cap"],
                "caption_indexes": [0] if indexes is None else indexes,
            }
        sample = mapper(record | fields)
        assert_same(sample["caps"], torch.tensor(case["expected"]["caps"]))
        assert_same(sample["cmasks"], torch.tensor(bits(case["expected"]["cmasks"])))


@pytest.mark.parametrize("kind", [tuple, np.array, torch.tensor])
def test_ids_and_clips_may_be_any_integer_sequence(videos, kind):
    record, mapper = catalog.get(videos())[7], loader("mine").mapper
    sample = mapper(record | {"captions": [kind([7, 8])], "start": kind([1]), "end": kind([4])})
    assert sample["caps"].tolist() == [1, 2, 7, 8, 2, 0, 0, 0]
    assert sample["vmasks"].sum() == 3


@pytest.mark.parametrize(
    ("clip", "frames"),
    [({"start": 1, "end": 3}, [1, 2]), ({"start": 3}, [3, 4]), ({"end": [1, 2]}, [0, 0, 1])],
)
def test_a_clip_may_be_single_numbers_or_open_at_one_end(videos, clip, frames):
    [batch] = loader(videos([{"features": np.arange(5.0)[:, None], **clip}]))
    assert batch["vfeats"][batch["vmasks"]].ravel().tolist() == frames


@pytest.mark.parametrize("mask", [None, "full", "textgen", "videogen"])
def test_batches_match_the_per_sample_baseline(videos, mask):
    [batch] = loader(videos(per="caption"), batch_size=99, mask=mask)
    options = {"max_video_len": 6, "max_length": 14, "mask": mask}
    samples = [video_baseline.map_record(r, words(), **options) for r in catalog.get("mine")]
    expected = video_baseline.collate(samples)
    assert_same({key: batch[key] for key in expected}, expected)
    assert ("attention_mask" in batch) == (mask is not None)


@pytest.mark.slow
def test_real_features_and_captions_match_the_baseline_under_the_default_tokenizer(
    shared, tmp_path, bert
):
    folder = shared / "data/video"
    labels = json.loads((folder / "msvd_testing_label.json").read_text())
    rows = [
        {"video_id": label["id"], "caption": label["caption"], "feature_file": str(path)}
        for label in labels
        if (path := folder / "msvd" / f"{label['id']}.npy").exists()
    ]
    options = {"max_video_len": 32, "max_length": 48, "mask": "videogen"}
    name = register_rows(tmp_path, rows, per="caption", mapper={"type": "video_text", **options})
    [batch] = catalog.build_loader(name, batch_size=99)
    samples = [video_baseline.map_record(r, bert, **options) for r in catalog.get(name)]
    expected = video_baseline.collate(samples)
    assert_same({key: batch[key] for key in expected}, expected)
    assert (len(set(batch["video_id"])), *batch["vfeats"].shape[1:]) == (2, 32, 4096)


def test_each_caption_of_a_video_has_its_row_and_its_mask(videos):
    [grouped] = loader(videos(), mask="textgen")
    [apart] = loader(videos(name="apart", per="caption"), batch_size=99, mask="textgen")
    for key in ("caps", "cmasks", "attention_mask"):
        assert_same(grouped[key], apart[key])
    assert_same(grouped["vfeats"][grouped["caption_rows"]], apart["vfeats"])


def test_embedded_features_are_those_of_files(videos):
    [files], [embedded] = loader(videos()), loader(videos(name="inside", embedded=True))
    assert_same(embedded["vfeats"], files["vfeats"])
    assert embedded.keys() == files.keys()


@pytest.mark.parametrize("per", ["image", "caption"])
def test_one_record_with_its_key_is_its_part_of_the_batch(videos, per):
    options = {"batch_size": 99, "mask": "videogen", "seed": 3, "train": True, "drop_last": False}
    options["clips"] = window
    [batch], lists = loader(videos(per=per), **options), loader("mine", collate=False, **options)
    [samples], records = lists, catalog.get("mine")
    keys = KeyedRng.of_records(3, 0, range(len(records))).keys.tolist()
    alone = [lists.mapper(r, keys[n]) | {"index": n} for n, r in enumerate(records)]
    assert_same(alone, samples)
    assert_same(lists.mapper.collate(alone), batch)
    assert (alone[0]["caps"].shape, alone[0]["attention_mask"].shape) == ((8,), (14, 14))


def test_chosen_clips_change_with_the_epoch_and_repeat_with_the_seed(videos):
    batches = loader(videos(role="train"), clips=window)
    first, second = (batch["vfeats"] for _ in range(2) for batch in batches)
    assert not torch.equal(first, second)
    assert_same(next(iter(loader("mine", clips=window, workers=2)))["vfeats"], first)


def test_a_choice_of_clips_can_join_their_captions(videos):
    rows = [{"features": np.arange(9.0)[:, None], "caption": ["red", " blue", " no"]}]

    def last_two(record, frames, key):
        return {"start": [frames - 1, 3], "end": [frames, 5], "caption_indexes": [2, 1]}

    [batch] = loader(videos(rows), clips=last_two)
    assert batch["vfeats"].ravel().tolist() == [8, 3, 4, 0, 0, 0]
    assert words().decode(batch["caps"][batch["cmasks"]]) == "<s></s> no blue</s>"


def test_a_faulty_choice_of_clips_names_the_record(videos):
    with pytest.raises(catalog.ConfigError, match=r"record 0 .*start, end, caption_indexes"):
        list(loader(videos(), clips=lambda *_: {"starts": [0]}))
    with pytest.raises(catalog.BadRecordError, match=r"record 0 .*caption 5 is wanted"):
        list(loader("mine", clips=lambda *_: {"caption_indexes": 5}))
    with pytest.raises(ValueError, match="clips of mine: record 0"):
        list(loader("mine", clips=lambda *_: int("a bug, which no substitute may hide")))


def test_a_batch_keeps_few_files_open(videos):
    opened = []

    def count_files(record, frames, key):
        opened.append(psutil.Process().num_fds())
        return {}

    list(loader(videos(clip_rows(40)), batch_size=40, clips=count_files))
    assert max(opened) < opened[0] + 10


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"features": None}, r"mine0\.npy.*there is no such file"),
        ({"features": b""}, r"mine0\.npy.*empty"),
        ({"features": np.array([[{}]])}, "the type object"),
        ({"start": [-1], "end": [2]}, "counting starts at 0"),
        ({"start": [0, 1], "end": [2]}, "2 starts but 1 ends"),
        ({"start": [None], "end": [2]}, "not whole numbers"),
    ],
)
def test_an_unusable_record_is_named_or_replaced(videos, fault, reason):
    first, *others = clip_rows()
    name = videos([first | fault, *others], per="image")
    with pytest.raises(catalog.BadRecordError, match=f"mine: record 0 .*{reason}"):
        list(loader(name, max_bad=1))
    with pytest.raises(catalog.BadRecordError, match=reason):
        loader(name).mapper(catalog.get(name)[0])
    for size in (1, 8):
        batch = next(iter(loader(name, batch_size=size, train=True, max_bad=1, mask="full")))
        substitute = loader(name).mapper(catalog.get(name)[batch["index"][0]])
        assert_same(batch["vfeats"][0], substitute["vfeats"])
        assert len(batch["attention_mask"]) == sum(map(len, batch["captions"]))


def test_a_folder_or_a_null_in_place_of_features_is_a_bad_record(videos, tmp_path):
    record = catalog.get(videos([{"features": None}, {"features": np.eye(2)}], embedded=True))[0]
    with pytest.raises(catalog.BadRecordError, match="it has no features"):
        loader("mine").mapper(record)
    with pytest.raises(catalog.BadRecordError, match=str(tmp_path)):
        loader("mine").mapper(record | {"feature_file": str(tmp_path)})


def test_a_fault_of_the_machine_is_no_bad_record_but_a_senseless_name_is(videos, monkeypatch):
    monkeypatch.setattr("catalog.parallel.retry._PAUSES", (0,))
    record, mapper = catalog.get(videos())[0], loader("mine").mapper
    mapper(record)

    def without_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        return mapper(record)

    error = capped(without_descriptors)
    assert type(error) is catalog.DataError
    assert str(error).startswith(f"mine: {record['feature_file']}: [Errno {errno.EMFILE}]")
    with pytest.raises(catalog.BadRecordError, match="there is no such file"):
        mapper(record | {"feature_file": "x" * 300})


def test_features_of_two_widths_name_both_records(videos):
    name = videos([{"features": np.ones((2, 4))}, {"features": np.ones((2, 1))}])
    with pytest.raises(catalog.DataError, match=r"record 1 .* has 1 features .*record 0 .* has 4"):
        list(loader(name))


def test_records_without_features_are_explained(captions):
    mapper = {"type": "video_text", "max_video_len": 2, "max_length": 8}
    with pytest.raises(catalog.DataError, match="no video features"):
        list(loader(captions, mapper=mapper))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_length": 8}, "Raise it to at least 9"),
        ({"max_video_len": None}, "needs max_video_len and max_length"),
        ({"mask": "causal"}, "unknown mask 'causal'"),
        ({"clips": [0, 5]}, "clips must be a function"),
        ({"tokenizer": small_tokenizer(pad_token="<s>")}, "no cls_token and no sep_token"),
        ({"bert_name": BERT}, 'Did you mean "tokenizer"'),
    ],
)
def test_a_wrong_option_is_explained(videos, options, message):
    with pytest.raises(catalog.ConfigError, match=f"mine: .*{message}"):
        loader(videos(), **options)


@pytest.mark.parametrize("per", ["image", "caption"])
def test_retrieval_scores_every_caption_of_every_clip(videos, per):
    # Clip n shows the digit n, and all are cut from one video. The last caption names a wrong one.
    texts = [["0", "0 red"], ["1"], ["2", "2 no"], ["3", "3 red", "0 blue"]]
    rows = [
        {"video_id": "v", "features": np.eye(4), "start": [n], "end": [n + 1], "caption": own}
        for n, own in enumerate(texts)
    ]
    digits = torch.tensor(words().convert_tokens_to_ids(list("0123")))

    def model(batch):
        texts = (batch["caps"][:, 2:3] == digits) + 0.1 * batch["cmasks"][:, 4:5]
        return {"video_embeds": batch["vfeats"].sum(dim=1), "text_embeds": texts}

    name = videos(rows, per=per, evaluator="retrieval")
    recall = catalog.evaluate(name, model, batch_size=3, tokenizer=words())["recall"]
    assert (recall["ir1"], recall["ir5"], recall["tr1"]) == (87.5, 100, 100)
