import pickle
import shutil

import pytest

import catalog
from tests.support.classified import write_images
from tests.support.cli import pack


@pytest.fixture
def folders(tmp_path):
    for name, classes in {"a": ["089", "no"], "b": ["089", "no"], "c": ["089", "yes"]}.items():
        images = write_images(tmp_path / name, *(f"{label}/{name}.png" for label in classes))
        catalog.register(name, source={"format": "folder", "images": images})
    return tmp_path


def test_names_are_read_on_access(folders):
    facts = catalog.metadata("a")
    write_images(folders, "a/zebra/1.png")
    assert (facts.thing_classes, facts.num_classes) == (["089", "no", "zebra"], 3)
    assert pickle.loads(pickle.dumps(facts)).thing_classes == ["089", "no", "zebra"]


def test_derived_entries_inherit_the_names_that_their_members_agree_on(folders):
    catalog.register("part", subset={"of": "a", "last": 1})
    catalog.register("same", concat=["part", "b"])
    catalog.register("different", concat=["a", "c"])
    assert [record["class_name"] for record in catalog.get("part")] == ["no"]
    assert catalog.metadata("same").thing_classes == ["089", "no"]
    assert catalog.metadata("different").get("thing_classes") is None
    assert "thing_classes" not in catalog.metadata("different").as_dict()


def test_a_packed_entry_keeps_names_and_labels_without_its_source(folders):
    packed = pack("a", folders / "out")
    shutil.rmtree(folders / "a")
    assert catalog.metadata(packed).thing_classes == ["089", "no"]
    assert [(r["class_id"], r["class_name"]) for r in catalog.get(packed)] == [
        (0, "089"),
        (1, "no"),
    ]


def test_a_file_lists_labels_and_names(folders):
    file = folders / "classes.txt"
    file.write_text("no\tdenial, flat\n\n089 \n", encoding="utf-8-sig", newline="\r\n")
    catalog.register("mine", source={"format": "folder", "images": folders / "a", "classes": file})
    assert [record["class_name"] for record in catalog.get("mine")] == ["denial, flat", "089"]
    file.unlink()
    with pytest.raises(catalog.MissingDataError, match=r"mine: cannot find .*classes\.txt"):
        catalog.get("mine")


def test_a_label_with_two_ids_is_an_error(folders):
    source = {"format": "folder", "images": folders / "a", "classes": ["no", "089", "no"]}
    catalog.register("mine", source=source)
    with pytest.raises(catalog.DataError, match='lists "no" twice'):
        catalog.get("mine")


@pytest.mark.parametrize("classes", ["[cat, no]", "[010]", "{n01: on}"])
def test_a_name_that_is_not_text_must_be_quoted(write_yaml, classes):
    text = f"datasets:\n  mine:\n    source: {{format: folder, images: x, classes: {classes}}}"
    with pytest.raises(catalog.ConfigError, match=r"classes.*quotes"):
        catalog.load_yaml(write_yaml(text))


@pytest.mark.slow
def test_without_its_data_an_entry_tells_what_it_can():
    assert len(catalog.metadata("imagenet_1k_train").thing_classes) == 1000
    assert catalog.metadata("cifar10_test").as_dict()["num_classes"] == 10
    with pytest.raises(catalog.MissingDataError, match=r"cs\.toronto\.edu"):
        catalog.metadata("cifar10_test").thing_classes  # noqa: B018
