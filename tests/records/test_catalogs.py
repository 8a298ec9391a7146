"""One contract for our stand-ins and, where it is installed, for detectron2's own catalogs."""

import pytest

from catalog import DatasetCatalog, MetadataCatalog


def test_the_dataset_catalog_holds_functions():
    DatasetCatalog.register("theirs", lambda: [{"a": 1}])
    assert DatasetCatalog.get("theirs") == DatasetCatalog["theirs"]() == [{"a": 1}]
    assert {"theirs", "vlp_train"} <= set(DatasetCatalog.list())
    assert "theirs" in str(DatasetCatalog)
    with pytest.raises(AssertionError, match="already registered"):
        DatasetCatalog.register("theirs", list)
    with pytest.raises(AssertionError):
        DatasetCatalog.register("no_function", [])
    DatasetCatalog.remove("theirs")
    with pytest.raises(KeyError):
        DatasetCatalog.get("theirs")
    with pytest.raises(KeyError):
        DatasetCatalog.remove("theirs")


def test_metadata_is_a_singleton_whose_facts_cannot_change():
    facts = MetadataCatalog.get("theirs").set(thing_classes=["a"])
    assert MetadataCatalog.get("theirs") is facts
    facts.thing_classes = ["a"]
    with pytest.raises(AssertionError):
        facts.thing_classes = ["b"]
    assert facts.class_names == ["a"]
    assert facts.get("absent", 7) == 7
    assert facts.as_dict() == {"name": "theirs", "thing_classes": ["a"]}
    assert "theirs" in MetadataCatalog.list()
    MetadataCatalog.remove("theirs")
    assert not hasattr(MetadataCatalog.get("theirs"), "thing_classes")
