import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.io import savemat
from torchvision.datasets import Flowers102

import catalog
from catalog.formats.flowers102 import read_vector


@pytest.mark.slow
@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_real_splits_agree_with_torchvision(real_data, monkeypatch, split):
    monkeypatch.setattr(Flowers102, "_check_integrity", lambda self: True)
    expected = Flowers102(real_data, split)
    records = catalog.get(f"oxford_flowers_{split}")
    assert [record["file_name"] for record in records] == [*map(str, expected._image_files)]
    assert [record["class_id"] for record in records] == expected._labels
    if hasattr(expected, "classes"):  # torchvision 0.21 has none.
        assert catalog.metadata(records.name).thing_classes == expected.classes
    assert len(records) == catalog.metadata(records.name).expect


@given(
    arrays.arrays(arrays.integer_dtypes(endianness="<") | st.just(np.uint16), st.integers(0, 9)),
    st.sampled_from(["a", "labels", "eight_ch"]),
    st.booleans(),
    st.sampled_from(["row", "column"]),
)
def test_any_vector_that_scipy_writes_is_read(tmp_path_factory, vector, name, packed, form):
    path = tmp_path_factory.mktemp("m") / "v.mat"
    variables = {"note": "text", "more": {"x": 1.5}, name: vector, "last": [1]}
    savemat(path, variables, do_compression=packed, oned_as=form)
    assert read_vector(path, name).tolist() == vector.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_text("<html>"), "as a MATLAB file"),
        (lambda path: savemat(path, {"trnid": [0]}), "other than the 2"),
        (lambda path: savemat(path, {"trnid": [1.5]}), "whole numbers"),
        (lambda path: savemat(path, {"trnid": "12"}), "whole numbers"),
        (lambda path: savemat(path, {"trnid": [[1, 2], [1, 2]]}), "no whole vector"),
        (lambda path: savemat(path, {"other": [1]}), 'no variable "trnid"'),
    ],
)
def test_a_faulty_split_file_is_named(tmp_path, monkeypatch, damage, cause):
    monkeypatch.setenv("DATASET", str(tmp_path))
    (tmp_path / "flowers-102").mkdir()
    savemat(tmp_path / "flowers-102/imagelabels.mat", {"labels": [1, 102]})
    damage(tmp_path / "flowers-102/setid.mat")
    with pytest.raises(catalog.DataError, match=cause) as error:
        catalog.get("oxford_flowers_train")
    assert "setid.mat" in str(error.value)
