import pytest

import catalog


@pytest.mark.parametrize(
    "name", ["nouns_train", "vqa_train", "vqa_val", "video_train", "video_val"]
)
def test_embedded_splits_have_their_declared_sizes(name):
    assert len(catalog.get(f"demo_{name}")) == catalog.metadata(f"demo_{name}").expect


@pytest.mark.parametrize(
    ("name", "count", "key", "path"),
    [
        ("vqav2_train", 160, "file_name", "coco/train2014/COCO_train2014_000000010046.jpg"),
        ("aokvqa_val", 118, "file_name", "coco/val2017/000000004795.jpg"),
        ("msrvtt_test", 1000, "feature_file", "video/msrvtt/video9770.npy"),
    ],
)
def test_entries_read_the_published_files(real_data, name, count, key, path):
    records = catalog.get(name)
    assert (len(records), records[0][key]) == (count, str(real_data / path))


@pytest.mark.parametrize(
    "name", ["cc4m_train", "cc12m_train", "vqav2_val", "okvqa_val", "msrvtt_train", "youcook2_val"]
)
def test_missing_data_says_where_it_is_published(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DATASET", str(tmp_path))
    with pytest.raises(catalog.MissingDataError, match=f"(?s){tmp_path}.*DATASET.*https?://"):
        catalog.get(name)
