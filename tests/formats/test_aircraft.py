import pytest
from torchvision.datasets import FGVCAircraft

import catalog


@pytest.mark.parametrize("split", ["train", "val"])
def test_real_lists_agree_with_torchvision(real_data, split):
    expected = FGVCAircraft(real_data, split)
    records = catalog.get(f"aircraft_{split}")
    assert [record["file_name"] for record in records] == expected._image_files
    assert [record["class_id"] for record in records] == expected._labels
    assert catalog.metadata(records.name).thing_classes == expected.classes
    assert len(records) == catalog.metadata(records.name).expect


@pytest.fixture
def listing(tmp_path):
    (tmp_path / "families.txt").write_text("A300\nBoeing 737\n")
    path = tmp_path / "images_family_test.txt"
    catalog.register("mine", source={"format": "aircraft", "files": path, "images": tmp_path})
    return path


def test_a_list_saved_on_windows_reads_the_same(listing):
    listing.write_text("007 Boeing 737 \n\n008\tA300", encoding="utf-8-sig", newline="\r\n")
    assert [(r["image_id"], r["class_id"]) for r in catalog.get("mine")] == [("007", 1), ("008", 0)]


def test_an_unknown_class_is_named_with_its_line(listing):
    listing.write_text("007 A300\n008 Boing 737\n")
    with pytest.raises(catalog.DataError, match=r'mine: .*test.txt, line 2: .*mean "Boeing 737"'):
        catalog.get("mine")
