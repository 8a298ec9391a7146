import pickle

import pytest

import catalog
from tests.support.data import photo_rows, write_shard

PARTS = ("train", "val", "restval")
COCO = [f"filtcoco2017val_caption_karpathy_{part}" for part in PARTS]
FILTREF = [f"filtrefval2017_coco_caption_karpathy_{part}" for part in ("restval", "train", "val")]
SBU = [f"code224_sbu_{n}" for n in range(9)]
CC3M = [f"code224_conceptual_caption_train_{n}" for n in range(31)]
TEST, VAL2017 = "coco_caption_karpathy_test", "coco_caption_karpathy_val2017"
STEMS = [*COCO, *FILTREF, "code224_vg", *SBU, *CC3M, TEST, VAL2017]


@pytest.fixture
def vlp(tmp_path, monkeypatch):
    """Every ViLT shard, with one image whose two captions are the shard's name."""
    monkeypatch.setenv("DATASET2", str(tmp_path))
    for stem, row in zip(STEMS, photo_rows(len(STEMS)), strict=True):
        row |= {"caption": [stem] * 2, "image_id": "0000042", "split": "train"}
        write_shard(tmp_path / f"pretrain_arrows_code224/{stem}.arrow", [row])
    return tmp_path / "pretrain_arrows_code224"


@pytest.mark.parametrize(
    ("name", "stems"),
    [
        ("vlp_train", [*COCO, "code224_vg", *SBU, *CC3M]),
        ("vlp_train_filtref", [*FILTREF, "code224_vg", *SBU, *CC3M]),
        ("vlp_coco_train", COCO),
        ("vlp_vg", ["code224_vg"]),
        ("vlp_sbu", SBU),
        ("vlp_cc3m", CC3M),
    ],
)
def test_training_splits_have_a_record_for_each_caption_of_their_shards(vlp, name, stems):
    found = [(record["arr_id"], record["captions"]) for record in catalog.get(name)]
    assert found == [(n, [stem]) for n, stem in enumerate(stems) for _ in range(2)]


@pytest.mark.parametrize(
    ("name", "stem", "evaluator"),
    [
        ("vlp_val", TEST, "retrieval"),
        ("vlp_captioning_val", TEST, "captioning"),
        ("vlp_val2017", VAL2017, "retrieval"),
        ("vlp_captioning_val2017", VAL2017, "captioning"),
    ],
)
def test_evaluation_splits_have_a_record_for_each_image(vlp, name, stem, evaluator):
    assert [record["captions"] for record in catalog.get(name)] == [[stem, stem]]
    assert catalog.metadata(name).evaluator_type == evaluator
    assert catalog.metadata(name).arrow_root == str(vlp)


def test_x_decoders_way_to_an_image_works_also_after_pickling(vlp):
    record = catalog.get("vlp_train")[9]
    facts = catalog.metadata("vlp_train")
    for arrows in (facts.arrows, pickle.loads(pickle.dumps(facts)).arrows):
        image = arrows[record["arr_id"]]["image"][record["cur_id"]].as_py()
        assert image == photo_rows(1, first=STEMS.index(SBU[0]))[0]["image"]
        assert len(arrows) == 44
    assert image not in pickle.dumps(facts.arrows)


def test_colliding_ids_of_different_shards_get_different_image_keys(vlp):
    [batch] = catalog.build_loader("vlp_train", batch_size=88)
    assert set(batch["image_id"]) == {42}
    pairs = set(zip(batch["image_key"].tolist(), (c for [c] in batch["captions"]), strict=True))
    assert len(pairs) == len(batch["image_key"].unique()) == 44


@pytest.mark.parametrize("damage", [lambda p: p.unlink(), lambda p: p.write_bytes(b"ARROW1\0\0")])
def test_one_bad_shard_is_named_and_other_datasets_work(vlp, damage):
    damage(vlp / "code224_sbu_2.arrow")
    with pytest.raises(catalog.DataError, match=r"vlp_train: .*code224_sbu_2\.arrow"):
        catalog.get("vlp_train")
    assert len(catalog.get("vlp_cc3m")) == 62
